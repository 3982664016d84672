"""Adds a crop's change to the frame. The frame itself is never resampled, so its detail stays."""

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.geometry import finer, footprint, relative_to, scale_of

_STRIP_PIXELS = 1 << 17  # keeps the float copy of a huge face small and in cache
_SMOOTH_FROM_SCALE = 4


def add_change(plane: Array, change: Array, placement: Array, peak: int | None = None) -> None:
    """Add a float32 `change`, which is zero at its edge, to a plane with the same channels."""
    if not plane.flags.writeable:
        raise InputError("The frame is read-only, so it cannot be changed in place. Pass a copy.")
    scale = scale_of(placement)
    if scale < 0.75:  # detail finer than the frame's pixels would alias
        change = cv2.GaussianBlur(change, (0, 0), 0.3 / scale if scale > 0.03 else 10)
    elif scale >= _SMOOTH_FROM_SCALE:  # linear interpolation alone would show facets
        change = cv2.resize(change, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        placement = finer(placement, 2)
    all_rows, columns = footprint(placement, change.shape[1::-1], plane.shape)
    width = columns.stop - columns.start
    height = max(_STRIP_PIXELS // width, 1)
    for top in range(all_rows.start, all_rows.stop, height):
        rows = slice(top, min(top + height, all_rows.stop))
        strip = cv2.warpAffine(
            change, relative_to(placement, rows, columns), (width, rows.stop - top)
        )
        depth = cv2.CV_8U if plane.dtype == np.uint8 else cv2.CV_16U
        result = cv2.add(plane[rows, columns], strip, dtype=depth)
        plane[rows, columns] = result if peak in (None, 255) else np.minimum(result, peak)
