"""Forms of numbers that the lake's compressor makes small."""

import numpy as np


def rounded(values: np.ndarray, grain: float) -> np.ndarray:
    """To multiples of a power of two, which leaves the lower bits zero for the compressor."""
    return np.rint(values / grain) * grain


def shuffled(values: np.ndarray, width: int) -> bytes:
    """The first bytes of all numbers of this width, then the second ones: those compress far better."""
    return np.frombuffer(values.tobytes(), np.uint8).reshape(-1, width).T.tobytes()


def unshuffled(packed: bytes, dtype: np.dtype, width: int) -> np.ndarray:
    planes = np.frombuffer(packed, np.uint8).reshape(width, -1)
    joined = np.empty((planes.shape[1], width), np.uint8)
    for index, plane in enumerate(planes):  # many times faster than copying the transpose
        joined[:, index] = plane
    return joined.ravel().view(dtype)
