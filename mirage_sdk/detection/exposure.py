"""Brightens shadows, since the detector's networks learnt from ordinarily lit photos."""

import cv2
import numpy as np

from mirage_sdk.arrays import Array

_WELL_LIT = 64  # a mean grey level, above black, that needs no help
_MAX_GAIN = 16  # with less than a sixteenth of the levels left, more would show only noise
_VIDEO_BLACK = 16  # limited-range luma has nothing below it
_CELL = 16  # px; three cells are about as wide as the faces that the scanner sees best


def brightened(image: Array) -> Array:
    """uint8 grey with one gain throughout, which lights its middle well."""
    height, width = image.shape
    light = cv2.mean(image[height // 4 : height - height // 4, width // 4 : width - width // 4])[0]
    if light >= _WELL_LIT + _VIDEO_BLACK:
        return image
    black = _black_of(image)
    gain = float(_gain(np.array(light - black)))
    return cv2.convertScaleAbs(image, alpha=gain, beta=black * (1 - gain))


def shadows_lifted(image: Array) -> Array:
    """uint8 grey with each dark region brightened by its own gain, and the rest as it was."""
    height, width = image.shape
    light = rough_means(image, (-(-width // _CELL), -(-height // _CELL))).astype(np.float32)
    black = _black_of(image)
    gains = _gain(cv2.blur(light, (3, 3)) - black)
    if gains.max() == 1:
        return image
    unit = 255 // _MAX_GAIN  # gains are enlarged as uint8, in steps of 1 / unit
    enlarged = cv2.resize(np.rint(gains * unit).astype(np.uint8), (width, height))
    floor = np.full_like(image, black)
    return cv2.add(cv2.multiply(cv2.subtract(image, floor), enlarged, scale=1 / unit), floor)


def rough_means(image: Array, size: tuple[int, int]) -> Array:
    """A tiny copy of `size` (width, height), without most of the noise. It reads few pixels."""
    samples = cv2.resize(image, (4 * size[0], 4 * size[1]))
    return cv2.resize(samples, size, interpolation=cv2.INTER_AREA)


def _black_of(image: Array) -> int:
    return min(int(image.min()), _VIDEO_BLACK)


def _gain(light: Array) -> Array:
    gain: Array = _WELL_LIT / np.clip(light, _WELL_LIT / _MAX_GAIN, _WELL_LIT)
    return gain
