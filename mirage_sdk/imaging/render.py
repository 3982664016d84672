"""Renders a change, which is given on the aligned crop, into a plane at its own resolution."""

from dataclasses import dataclass

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.geometry import CROP_SIZE, finer, footprint, relative_to

_STRIP_PIXELS = 1 << 16  # keeps the float copies of a huge face small and in cache
_SMOOTH_FROM_SCALE = 3  # from here, linear interpolation alone would show facets
_ALIASED_BELOW_SCALE = 0.75  # above it, linear interpolation blurs enough


@dataclass(frozen=True)
class Change:
    """`out(p) = in(p + flow(p)) * (1 + gain(p)) + offset(p)`, in float32 on the aligned crop.

    `offset` is HxWx3 BGR in 8-bit levels. `motion` is HxWx3: the flow's x and y in the crop's
    pixels, and the gain. Both are zero at the crop's edge.
    """

    offset: Array
    motion: Array | None = None

    def reach(self) -> float:
        """The most that the offset or the gain can move an 8-bit level."""
        gain = 0 if self.motion is None else cv2.norm(self.motion[..., 2], cv2.NORM_INF)
        return max(cv2.norm(self.offset, cv2.NORM_INF), 255 * gain)


def prefilter_sigma(scale: float) -> float:
    """The blur, in crop pixels, that keeps a change from aliasing in a smaller face."""
    return min(0.3 / scale, 10) if scale < _ALIASED_BELOW_SCALE else 0


def area_under(plane: Array, placement: Array) -> Array:
    """A view of all that `render` may change."""
    if not plane.flags.writeable:
        raise InputError("The frame is read-only, so it cannot be changed in place. Pass a copy.")
    return plane[footprint(placement, (CROP_SIZE, CROP_SIZE), plane.shape)]


def render(
    plane: Array,
    change: Change,
    placement: Array,
    from_bgr: Array,
    black: Array | float = 0,
    peak: int | None = None,
) -> Array:
    """Change an HxW or HxWxC plane of uint8 or uint16 in place. Returns what `area_under` held.

    `from_bgr` (Cx3) takes the offset to the plane's channels. The gain scales each channel's
    distance from `black`, and results above `peak` are clipped.
    """
    offset, motion = cv2.transform(change.offset, from_bgr), change.motion
    fields = [offset]
    if motion is not None:
        if np.any(black):
            offset -= np.multiply.outer(motion[..., 2], np.float32(black)).reshape(offset.shape)
        to_plane = np.eye(3)
        to_plane[:2, :2] = placement[:, :2]
        fields.append(cv2.transform(motion, to_plane))
    area = area_under(plane, placement)
    placement = relative_to(placement, *footprint(placement, (CROP_SIZE, CROP_SIZE), plane.shape))
    scale = float(np.sqrt(abs(np.linalg.det(placement[:, :2]))))
    if sigma := prefilter_sigma(scale):
        fields = [cv2.GaussianBlur(each, (0, 0), sigma) for each in fields]
    elif scale >= _SMOOTH_FROM_SCALE:
        fields = [cv2.resize(f, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for f in fields]
        placement = finer(placement, 2)

    source, height = area.copy(), max(_STRIP_PIXELS // area.shape[1], 1)
    depth = cv2.CV_8U if plane.dtype == np.uint8 else cv2.CV_16U
    for top in range(0, len(area), height):
        strip, shifted = source[top : top + height], placement - [[0, 0, 0], [0, 0, top]]
        added, *moving = (cv2.warpAffine(each, shifted, strip.shape[1::-1]) for each in fields)
        if moving:
            strip, added = _moved_and_shaded(source, top, moving[0], added)
        result = cv2.add(strip, added, dtype=depth)
        area[top : top + height] = result if peak in (None, 255) else np.minimum(result, peak)
    return source


def _moved_and_shaded(source: Array, top: int, motion: Array, added: Array) -> tuple[Array, Array]:
    """The rows from `top` after the flow, and `added` plus what the gain adds to them."""
    xs, ys, gain = cv2.split(motion)
    xs += np.arange(xs.shape[1], dtype=np.float32)
    ys += np.arange(top, top + len(ys), dtype=np.float32)[:, None]
    # Linear interpolation would soften pores and hairs wherever the flow is half a pixel.
    moved = cv2.remap(source, xs, ys, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    gains = cv2.merge([gain] * source.shape[2]) if source.ndim == 3 else gain
    cv2.accumulateProduct(moved.astype(np.float32), gains, added)
    return moved, added
