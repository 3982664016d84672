"""One grey frame at the sizes that the detector's two stages read."""

import math
from collections.abc import Iterator

import cv2

from mirage_sdk.arrays import Array
from mirage_sdk.imaging.geometry import UNALIASED_SCALE, halved, on_resized, sampled, scale_of

_LAST_LEVEL_SIDE = 48  # at this short side, a face that overfills the frame is still in range


class Pyramid:
    """Halves the frame as often as is asked for, and only once."""

    def __init__(self, grey: Array) -> None:
        self._halvings = [grey]

    def _halved(self, times: int) -> tuple[Array, int]:
        while len(self._halvings) <= times and min(self._halvings[-1].shape) > 1:
            self._halvings.append(halved(self._halvings[-1]))
        times = min(times, len(self._halvings) - 1)
        return self._halvings[times], times

    def levels(self, scale: float, step: float) -> Iterator[Array]:
        """The frame at `scale`, then each time `step` times smaller."""
        level, zoom = self._halvings[0], scale
        while True:
            times = -math.log2(scale)
            # The crops need the halvings too, so these levels are free.
            level = (
                self._halved(int(times))[0]
                if times >= 0 and times.is_integer()
                else shrink(level, zoom)
            )
            yield level
            if min(level.shape) <= _LAST_LEVEL_SIDE:
                return
            scale, zoom = scale / step, 1 / step

    def cut(self, placement: Array, size: int) -> Array:
        """A square crop, from the halving that needs no supersampling."""
        excess = math.log2(scale_of(placement) / UNALIASED_SCALE)
        source, times = self._halved(max(math.floor(excess) + 1, 0))
        if times:
            placement = on_resized(placement, (0.5**times, 0.5**times))
        return sampled(source, placement, (size, size))


def shrink(image: Array, scale: float) -> Array:
    """Resize by halving, which is fast, until a linear step of under 3x cannot alias much."""
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    while image.shape[0] >= 3 * height and image.shape[1] >= 3 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))
