"""Decodes on another thread, so that reading overlaps protecting."""

import threading
from collections import deque
from collections.abc import Generator

from mirage_sdk.media.video.source import Item, Source

_WAITING_FRAMES = 4
_POLL_SECONDS = 0.1


class ReadAhead:
    """A file waits for its reader. A live source loses the frames that its reader is late for."""

    def __init__(self, source: Source, stop: threading.Event) -> None:
        self.dropped_frames = 0
        self._source, self._stop = source, stop
        self._waiting: deque[Item] = deque()
        self._changed = threading.Condition()
        self._ended = self._abandoned = False
        self._error: BaseException | None = None

    def items(self) -> Generator[Item, None, None]:
        """The source's items, until it ends or `stop` is set."""
        thread = threading.Thread(target=self._read, daemon=True)
        thread.start()
        try:
            while not self._stop.is_set():
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._ended, _POLL_SECONDS)
                    if self._ended and not self._waiting:
                        break
                    item = self._waiting.popleft() if self._waiting else None
                    self._changed.notify()
                if item is not None:
                    yield item
            if self._error is not None:
                raise self._error
        finally:
            with self._changed:
                self._abandoned = True
                self._changed.notify()
            thread.join(1)  # a stalled network read cannot be interrupted

    def _read(self) -> None:
        try:
            for item in self._source.items:
                with self._changed:
                    self._make_room(item[0])
                    if self._abandoned:
                        break
                    self._waiting.append(item)
                    self._changed.notify()
        except BaseException as error:  # raised again on the reader's thread
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _make_room(self, index: int) -> None:
        def frames() -> list[Item]:
            return [item for item in self._waiting if item[0] == index]

        if index not in self._source.video:
            return
        if not self._source.live:
            self._changed.wait_for(lambda: len(frames()) < _WAITING_FRAMES or self._abandoned)
        elif len(queued := frames()) >= _WAITING_FRAMES:
            self._waiting.remove(queued[0])
            self.dropped_frames += 1
