"""Binary V-I images: current along the rows, voltage along the columns, each scaled to its own range."""

import numpy as np
from numpy.typing import ArrayLike

from nilm_etl.core.errors import InputError
from nilm_etl.core.jit import inline_helper, scanning_kernel
from nilm_etl.signal.columns import POINTS
from nilm_etl.signal.features import as_waves
from nilm_etl.signal.levels import extremes
from nilm_etl.signal.simd import SIMD_WIDTH, aligned

IMAGE_SIZE = 32


@inline_helper
def _to_pixels(waves: np.ndarray, cycle: int, channel: int, size: int, pixels: np.ndarray) -> bool:
    """Fill a row of `pixels`, the first point once more at its end. False for a wave with missing values."""
    first = (2 * cycle + channel) * POINTS
    low, high = extremes(waves, first, first + POINTS)
    scale = np.float32(size) / (high - low) if high - low > 1e-30 else np.float32(0)
    finite = True
    for point in range(POINTS):
        place = (waves[cycle, channel, point] - low) * scale
        inside = (place >= 0) & (place < np.float32(size + 1))
        finite &= inside
        # The highest value would land one pixel outside.
        pixels[channel, point] = min(np.int32(place if inside else np.float32(0)), np.int32(size - 1))
    pixels[channel, POINTS] = pixels[channel, 0]
    return finite


@scanning_kernel
def _draw(waves: np.ndarray, size: int, joined: bool, pixels: np.ndarray, images: np.ndarray) -> None:
    """Fill in flat images. `pixels` is room for each point's column, row and place, and its line's length."""
    places, lengths = pixels[2], pixels[3]
    for cycle in range(waves.shape[0]):
        for place in range(images.shape[1]):
            images[cycle, place] = 0
        if not _to_pixels(waves, cycle, 0, size, pixels) & _to_pixels(waves, cycle, 1, size, pixels):
            continue
        longest = np.int32(0)
        for point in range(POINTS):
            run, rise = pixels[0, point + 1] - pixels[0, point], pixels[1, point + 1] - pixels[1, point]
            places[point] = pixels[1, point] * size + pixels[0, point]
            lengths[point] = max(abs(np.int32(run)), abs(np.int32(rise)))
            longest = max(longest, lengths[point])
        for point in range(POINTS):
            images[cycle, np.uint32(places[point])] = 1
        for point in range(POINTS if joined and longest > 1 else 0):
            for step in range(1, lengths[point]):
                column = pixels[0, point] + (pixels[0, point + 1] - pixels[0, point]) * step / lengths[point]
                row = pixels[1, point] + (pixels[1, point + 1] - pixels[1, point]) * step / lengths[point]
                images[cycle, np.uint32(int(row + 0.5) * size + int(column + 0.5))] = 1


def draw(waves: ArrayLike, size: int = IMAGE_SIZE, joined: bool = True) -> np.ndarray:
    """Draw each cycle's V-I image.

    Parameters
    ----------
    waves : array_like of shape (cycles, 2, POINTS)
        Volts and amps over each cycle.
    size : int
        Pixels a side, from 2 to 4096.
    joined : bool
        Whether lines join the points.

    Returns
    -------
    ndarray of shape (cycles, size, size)
        Zeros and ones. A wave with missing values gives a blank image.

    Raises
    ------
    InputError
        If the size is out of range, or the waves have another shape.
    """
    if not 2 <= size <= 4096:
        raise InputError(f"an image's size must be from 2 to 4096 pixels, not {size}")
    array = as_waves(waves)
    images = np.empty((len(array), int(size) ** 2), np.uint8)
    _draw(array, int(size), bool(joined), aligned((4, POINTS + SIMD_WIDTH), np.int32), images)
    return images.reshape(len(array), int(size), int(size))
