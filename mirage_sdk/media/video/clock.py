"""Mends missing and stray times in one stream, without moving the frames around them."""

import math
from collections import deque
from collections.abc import Iterator

from mirage_sdk.media.video.tracks import Item

_WITNESSES = 3  # later frames, of which most must contradict a time for it to count as stray


class Clock:
    """Takes frames or audio in playing order, and gives them back with times that always rise.

    `step` is the usual duration, and a frame more than `pause` after the last is looked into. Both
    are in the stream's ticks. `hold_last` keeps each frame until the next, for `finish` to give.
    """

    def __init__(self, step: int, pause: int, hold_last: bool) -> None:
        self._step, self._pause, self._hold_last = step, pause, hold_last
        self._held: deque[Item] = deque()
        self._last: int | None = None
        self._expected = 0

    def push(self, item: Item) -> Iterator[Item]:
        """The items that can be timed now."""
        self._held.append(item)
        while len(self._held) > (_WITNESSES if self._is_doubtful() else int(self._hold_last)):
            yield self._release()

    def finish(self) -> list[Item]:
        """The rest."""
        return [self._release() for _ in range(len(self._held))]

    def _is_doubtful(self) -> bool:
        if not self._held or (time := self._held[0].data.pts) is None:
            return False
        if self._last is None:
            return bool(abs(time) > self._pause)
        return not self._last < time <= self._last + self._pause

    def _release(self) -> Item:
        doubtful, item = self._is_doubtful(), self._held.popleft()
        data, last = item.data, -math.inf if self._last is None else self._last
        data.duration = data.duration or self._step
        later = [time for each in self._held if (time := each.data.pts) is not None and time > last]
        if data.pts is None:
            data.pts = self._expected
        elif doubtful and (data.pts <= last or 2 * sum(t <= data.pts for t in later) > len(later)):
            data.duration = min(data.duration, self._step)
            data.pts = self._place_before(min(later, default=None))
        if later and later[0] > data.pts:
            data.duration = min(data.duration, later[0] - data.pts)
        self._last, self._expected = data.pts, data.pts + data.duration
        return item

    def _place_before(self, following: int | None) -> int:
        if self._last is None:
            return (following or 0) - self._step
        expected = min(self._expected, self._last + self._step)
        if following is None or expected < following:
            return expected
        return max((self._last + following) // 2, self._last + 1)
