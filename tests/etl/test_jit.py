import re

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError

from nilm_etl.core.jit import copy_record, scanning_helper, scanning_kernel


def test_numba_still_lets_a_kernel_go_without_reference_counts():
    """The option is private. Only while it works does Numba refuse to allocate."""

    @scanning_kernel
    def allocate(size):
        return np.empty(size).size

    with pytest.raises(TypingError, match="Only accept returning of array passed into the function"):
        allocate(3)


def test_a_helper_serves_several_kernels_and_is_compiled_once_whatever_the_literals():
    rows = np.array([(1, 2.5), (3, 4.5)], [("count", "i8"), ("watts", "f8")])

    @scanning_helper
    def watts_of(rows, index):
        return rows[index].watts

    @scanning_helper
    def both(rows):
        return watts_of(rows, 0) + watts_of(rows, 1)

    @njit
    def after_copying(rows):
        copy_record(rows[1], rows[0])
        return both(rows)

    total = njit(lambda rows: both(rows) + watts_of(rows, 0))
    assert (total(rows), after_copying(rows), rows[0].item()) == (9.5, 9.0, (3, 4.5))
    code = total.inspect_llvm(total.signatures[0])
    assert len(re.findall(r"^define .*watts_of", code, re.MULTILINE)) == 1
