"""Alignment geometry, shared by the runtime and by training.

Points are (x, y), with integers at pixel centres. A *placement* is a 2x3 similarity matrix that
maps the pixels of a crop to the pixels of the frame it is cut from. Its six numbers are
worked on as Python floats, because NumPy takes longer to start than to finish.
"""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from mirage_sdk.arrays import Array

CROP_SIZE = 112
# ArcFace's layout: eyes, nose tip and mouth corners, each pair from the image's left to its right.
CROP_LANDMARKS = np.array(
    [[38.295, 51.696], [73.532, 51.501], [56.025, 71.737], [41.549, 92.366], [70.730, 92.204]]
)
UNALIASED_SCALE = 1.5  # a crop that shrinks the frame by less can be sampled directly


def _similarity(turn: complex, shift: complex) -> Array:
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


def align(landmarks: Array, template: Array = CROP_LANDMARKS) -> Array:
    """The placement whose crop has `landmarks` nearest to `template`, by least squares."""
    source = landmarks.astype(np.float64) @ (1, 1j)
    target = template @ (1, 1j)
    source_mean, target_mean = source.mean(), target.mean()
    source -= source_mean
    turn = np.vdot(source, source) / np.vdot(source, target - target_mean)
    return _similarity(turn, source_mean - turn * target_mean)


def square_placement(x: float, y: float, side: float, roll: float, size: int) -> Array:
    """The placement of a `size` px crop on a square of the frame, turned by `roll` radians."""
    turn = complex(math.cos(roll), math.sin(roll)) * side / size
    return _similarity(turn, complex(x, y) - turn * (1 + 1j) * (size - 1) / 2)


def transform(points: Array, matrix: Array) -> Array:
    """Apply a 2x3 matrix to points of shape (..., 2)."""
    moved: Array = points @ matrix[:, :2].T + matrix[:, 2]
    return moved


def turned_back(points: Array, turns: int, shape: tuple[int, ...]) -> Array:
    """Where Nx2 points in `np.rot90(image, turns)`, which has `shape`, lie in the image."""
    height, width = shape[:2]
    for _ in range(turns):
        points = np.column_stack([height - 1 - points[:, 1], points[:, 0]])
        height, width = width, height
    return points


def scale_of(placement: Array) -> float:
    """Frame pixels for each crop pixel."""
    return math.hypot(placement[0, 0], placement[1, 0])


def roll_of(landmarks: Array) -> float:
    """The head's clockwise roll in radians. The eye-to-mouth axis holds in profile too."""
    down_x, down_y = landmarks[3] + landmarks[4] - landmarks[0] - landmarks[1]
    return math.atan2(-down_x, down_y)


def finer(placement: Array, factor: float) -> Array:
    """The placement of the same area in a crop with `factor` times as many pixels a side."""
    step, rows = 1 / factor, placement.tolist()
    return np.array([[a * step, b * step, c + (a + b) * (step - 1) / 2] for a, b, c in rows])


def on_resized(placement: Array, zoom: Iterable[float]) -> Array:
    """The same placement in the frame resized by `zoom` (x, y)."""
    rows = zip(placement.tolist(), zoom, strict=True)
    return np.array([[a * by, b * by, (c + 0.5) * by - 0.5] for (a, b, c), by in rows])


def footprint(
    placement: Array, size: tuple[int, ...], frame_shape: tuple[int, ...]
) -> tuple[slice, slice]:
    """The frame's rows and columns under a crop of `size` (width, height). Never empty."""
    spans = []
    for axis, limit in ((1, frame_shape[0]), (0, frame_shape[1])):
        per_column, per_row, origin = placement[axis].tolist()
        across, down = per_column * size[0], per_row * size[1]
        origin -= (per_column + per_row) / 2
        low = math.floor(origin + min(across, 0) + min(down, 0)) - 1
        high = math.ceil(origin + max(across, 0) + max(down, 0)) + 2
        spans.append(slice(min(max(low, 0), limit - 1), min(max(high, 1), limit)))
    return spans[0], spans[1]


def relative_to(placement: Array, rows: slice, columns: slice) -> Array:
    """The same placement in the coordinates of `frame[rows, columns]`."""
    (a, b, x), (c, d, y) = placement.tolist()
    return np.array([[a, b, x - columns.start], [c, d, y - rows.start]])


def halved(image: Array) -> Array:
    """The mean of each 2x2 block. An odd last row or column is left out."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height))


def sampled(frame: Array, placement: Array, size: tuple[int, int]) -> Array:
    """As `cut`, for a placement whose scale is known to be under UNALIASED_SCALE."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(frame, placement, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def cut(frame: Array, placement: Array, size: tuple[int, int] = (CROP_SIZE, CROP_SIZE)) -> Array:
    """Cut a crop of `size` (width, height), repeating the frame's edge where the crop leaves it."""
    rows, columns = footprint(placement, size, frame.shape)
    area, placement = frame[rows, columns], relative_to(placement, rows, columns)
    while scale_of(placement) >= 2 * UNALIASED_SCALE and min(area.shape[:2]) > 1:
        area, placement = halved(area), on_resized(placement, (0.5, 0.5))
    if supersampled := scale_of(placement) >= UNALIASED_SCALE:
        placement, size = finer(placement, 2), (2 * size[0], 2 * size[1])
    crop = sampled(area, placement, size)
    return halved(crop) if supersampled else crop
