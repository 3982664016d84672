"""Adds a crop's change to the frame. The frame itself is never resampled, so its detail stays."""

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.geometry import finer, footprint, on_resized, relative_to, scale_of

_STRIP_PIXELS = 1 << 18  # keeps the float copy of a huge face small and in cache
_SMOOTH_FROM_SCALE = 4  # from here, linear interpolation alone would show facets
_ZERO = 128  # of a change held in uint8


def add_change(plane: Array, change: Array, placement: Array, peak: int | None = None) -> None:
    """Add a float32 `change`, which is zero at its edge, to a plane with the same channels."""
    if not plane.flags.writeable:
        raise InputError("The frame is read-only, so it cannot be changed in place. Pass a copy.")
    scale = scale_of(placement)
    if scale < 0.75:  # detail finer than the frame's pixels would alias
        change = cv2.GaussianBlur(change, (0, 0), min(0.3 / scale, 10))
    rows, columns = footprint(placement, change.shape[1::-1], plane.shape)
    area, placement = plane[rows, columns], relative_to(placement, rows, columns)
    if scale >= _SMOOTH_FROM_SCALE:
        change = cv2.resize(change, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        placement = finer(placement, 2)
        if plane.dtype == np.uint8:
            _add_enlarged(area, change, placement)
            return
    depth = cv2.CV_8U if plane.dtype == np.uint8 else cv2.CV_16U
    height = max(_STRIP_PIXELS // area.shape[1], 1)
    for top in range(0, len(area), height):
        strip = area[top : top + height]
        moved = cv2.warpAffine(change, placement - [[0, 0, 0], [0, 0, top]], strip.shape[1::-1])
        result = cv2.add(strip, moved, dtype=depth)
        strip[:] = result if peak in (None, 255) else np.minimum(result, peak)


def _add_enlarged(area: Array, change: Array, placement: Array) -> None:
    """Turn the change while it is small, then enlarge it in 8 bits, which is much faster."""
    size = area.shape[1::-1]
    small = np.ceil(np.divide(size, scale_of(placement))).astype(int)
    placement = on_resized(placement, small / size)
    turned = cv2.warpAffine(change, placement, small.tolist())
    enlarged = cv2.resize(cv2.convertScaleAbs(np.maximum(turned, -_ZERO), beta=_ZERO), size)
    if area[0].flags.c_contiguous and area.strides[0] >= area[0].nbytes:  # OpenCV can write to it
        cv2.addWeighted(area, 1, enlarged, 1, -_ZERO, dst=area)
    else:
        area[:] = cv2.addWeighted(area, 1, enlarged, 1, -_ZERO)
