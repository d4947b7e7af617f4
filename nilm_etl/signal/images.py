"""Binary V-I images: current along the rows, voltage along the columns, each scaled to its own range."""

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.errors import InputError
from nilm_etl.jit import exact_kernel, finite_kernel
from nilm_etl.signal.columns import POINTS
from nilm_etl.signal.features import as_waves

IMAGE_SIZE = 32


@finite_kernel
def _range(points: np.ndarray) -> tuple[float, float]:
    lowest = highest = points[0]
    for point in range(points.size):
        lowest = points[point] if points[point] < lowest else lowest
        highest = points[point] if points[point] > highest else highest
    return lowest, highest


@exact_kernel
def _to_pixels(points: np.ndarray, size: int, pixels: np.ndarray) -> bool:
    """Fill `pixels`, or return False for a wave with missing values."""
    finite = True
    for point in range(points.size):
        finite &= abs(points[point]) < np.float32(1e30)
    if not finite:
        return False
    lowest, highest = _range(points)
    scale = np.float32(size) / (highest - lowest) if highest - lowest > 1e-30 else np.float32(0)
    for point in range(points.size):
        # The highest value would land one pixel outside.
        pixels[point] = min(np.int32((points[point] - lowest) * scale), np.int32(size - 1))
    return True


@exact_kernel
def _draw(waves: np.ndarray, size: int, joined: bool) -> np.ndarray:
    images = np.zeros((waves.shape[0], size, size), np.uint8)
    columns, rows = np.empty(POINTS, np.uint32), np.empty(POINTS, np.uint32)
    for cycle in range(waves.shape[0]):
        if not (_to_pixels(waves[cycle, 0], size, columns) and _to_pixels(waves[cycle, 1], size, rows)):
            continue
        last_row, last_column = np.int64(rows[-1]), np.int64(columns[-1])
        for point in range(POINTS):
            images[cycle, rows[point], columns[point]] = 1
            rise, run = rows[point] - last_row, columns[point] - last_column
            steps = max(abs(rise), abs(run))
            if joined and steps > 1:
                for step in range(1, steps):
                    row = np.uint32(last_row + 0.5 + rise * step / steps)
                    images[cycle, row, np.uint32(last_column + 0.5 + run * step / steps)] = 1
            last_row, last_column = np.int64(rows[point]), np.int64(columns[point])
    return images


def draw(waves: ArrayLike, size: int = IMAGE_SIZE, joined: bool = True) -> np.ndarray:
    """Images of zeros and ones, of shape (cycles, size, size). Without `joined`, points stay dots."""
    if not 2 <= size <= 4096:
        raise InputError(f"an image's size must be from 2 to 4096 pixels, not {size}")
    return _draw(as_waves(waves), int(size), bool(joined))
