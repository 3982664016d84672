"""FFmpeg's video filters, and deinterlacing with them."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import av
import av.filter

from mirage_sdk.media.video.tracks import Item

Step = tuple[str, str | None]  # a filter's name and arguments


class Filters:
    """A chain of filters, for frames of the same size and format as `like`."""

    def __init__(self, like: av.VideoFrame, steps: Sequence[Step]) -> None:
        graph = self._graph = av.filter.Graph()
        time_base = like.time_base or Fraction(1)
        source = graph.add_buffer(None, like.width, like.height, like.format, time_base=time_base)
        nodes = [graph.add(name, arguments) for name, arguments in steps]
        graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()

    def run(self, frame: av.VideoFrame | None) -> list[av.VideoFrame]:
        """The frames that are ready after this one. None ends the input."""
        self._graph.vpush(frame)
        frames = []
        try:
            while True:
                frames.append(self._graph.vpull())
        except (BlockingIOError, EOFError):
            return frames


class Deinterlacer:
    """Makes each field a frame of its own, since a face woven from two moments is two faces."""

    def __init__(self) -> None:
        self._filters: Filters | None = None
        self._layout: object = None
        self._like = Item(0, None)

    def push(self, item: Item) -> Iterator[Item]:
        """The progressive frames that are ready."""
        frame = item.data
        layout = frame.width, frame.height, frame.format.name, item.pixel_aspect
        if layout != self._layout:
            yield from self.finish()
        if self._filters is None and frame.interlaced_frame:
            self._filters = Filters(frame, [("bwdif", "mode=send_field:deint=interlaced")])
            self._layout, self._like = layout, item._replace(data=None)
        if self._filters is None:
            yield item
        else:
            yield from (self._like._replace(data=each) for each in self._filters.run(frame))

    def finish(self) -> Iterator[Item]:
        """The frames that waited for a next one."""
        filters, self._filters = self._filters, None
        if filters is not None:
            yield from (self._like._replace(data=each) for each in filters.run(None))
