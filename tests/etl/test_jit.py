import numpy as np
import pytest
from numba.core.errors import TypingError

from nilm_etl.core.jit import scanning_kernel


def test_numba_still_lets_a_kernel_go_without_reference_counts():
    """The option is private. Only while it works does Numba refuse to allocate."""

    @scanning_kernel
    def allocate(size):
        return np.empty(size).size

    with pytest.raises(TypingError, match="Only accept returning of array passed into the function"):
        allocate(3)
