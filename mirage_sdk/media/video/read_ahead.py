"""Decodes on another thread, so that reading overlaps protecting."""

import threading
from collections import deque
from collections.abc import Collection, Generator

from mirage_sdk.media.video.tracks import LARGE_FRAME_PIXELS, Item, Source

_WAITING_FRAMES = 4
_WAITING_SOUNDS = 500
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
        self._thread: threading.Thread | None = None

    def items(self, decoded_audio: Collection[int]) -> Generator[Item, None, None]:
        """The source's items, until it ends or `stop` is set."""
        thread = self._thread = threading.Thread(
            target=self._read, args=[decoded_audio], daemon=True
        )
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

    def close(self) -> None:
        """Release the source, unless it is still being read."""
        if self._thread is None or not self._thread.is_alive():
            self._source.close()

    def _read(self, decoded_audio: Collection[int]) -> None:
        try:
            for item in self._source.read(decoded_audio):
                with self._changed:
                    self._make_room(item)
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

    def _make_room(self, item: Item) -> None:
        def queued() -> list[Item]:
            return [each for each in self._waiting if each.stream == item.stream]

        room, is_frame = _WAITING_SOUNDS, item.stream in self._source.video
        if is_frame:
            room = 1 if item.data.width * item.data.height > LARGE_FRAME_PIXELS else _WAITING_FRAMES
        if not self._source.live:
            self._changed.wait_for(lambda: len(queued()) < room or self._abandoned)
        elif is_frame and len(frames := queued()) >= room:
            self._waiting.remove(frames[0])
            self.dropped_frames += 1
