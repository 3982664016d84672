"""Turns decoded frames into upright planar YUV that can be changed in place."""

import math
from typing import Any

import av
import av.filter
import numpy as np

from mirage_sdk.imaging.pictures import ColorMatrix, YuvPicture

COLOUR_TAGS = ("color_primaries", "color_range", "color_trc", "colorspace")
_MATRICES: dict[int, ColorMatrix] = {1: "bt709", 9: "bt2020", 10: "bt2020"}
_RGB, _BT601 = 0, 6
_LIMITED_RANGE, _FULL_RANGE = 1, 2
# By the signs of the display matrix's a, b, c and d.
_UPRIGHT_FILTERS: dict[tuple[int, ...], list[tuple[str, str | None]]] = {
    (-1, 0, 0, -1): [("hflip", None), ("vflip", None)],
    (-1, 0, 0, 1): [("hflip", None)],
    (1, 0, 0, -1): [("vflip", None)],
    (0, 1, -1, 0): [("transpose", "clock")],
    (0, -1, 1, 0): [("transpose", "cclock")],
    (0, 1, 1, 0): [("transpose", "cclock_flip")],
    (0, -1, -1, 0): [("transpose", "clock_flip")],
}


class FrameShaper:
    """Gives every frame of a stream the size and format that suit its first frame."""

    def __init__(self, first: av.VideoFrame) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        corners: Any = (
            [] if matrix is None else np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]
        )
        self._filters = _UPRIGHT_FILTERS.get(tuple(round(each / 65536) for each in corners), [])
        self.transposed = any(name == "transpose" for name, _ in self._filters)
        self._size = first.width, first.height
        self.width, self.height = self._size[::-1] if self.transposed else self._size

        source = first.format
        self.bits = min(max(2 * math.ceil(source.components[0].bits / 2), 8), 12)
        self._from_rgb = source.is_rgb or source.has_palette
        layout = "420"
        if "422" in source.name and not self.transposed:
            layout = "422"
        if "444" in source.name or first.width % 2 or first.height % 2:
            layout = "444"  # H.264 and HEVC allow odd sizes only without subsampling
        self.format = f"yuv{layout}p" + (f"{self.bits}le" if self.bits > 8 else "")
        self.tags: dict[str, int] = {name: getattr(first, name) for name in COLOUR_TAGS}
        if self._from_rgb:
            self.tags |= {"color_range": _LIMITED_RANGE, "colorspace": _BT601}
        elif source.name.startswith("yuvj"):
            self.tags["color_range"] = _FULL_RANGE
        if self.tags["colorspace"] == _RGB:
            self.tags["colorspace"] = _BT601
        self._graph: av.filter.Graph | None = None

    def shape(self, frame: av.VideoFrame) -> av.VideoFrame:
        """A frame that nothing else refers to: the decoder predicts later frames from its own."""
        if (frame.format.name, frame.width, frame.height) != (self.format, *self._size):
            source_range = _FULL_RANGE if self._from_rgb else frame.color_range
            target: dict[str, Any] = {"dst_colorspace": "ITU601"} if self._from_rgb else {}
            frame = frame.reformat(
                *self._size,
                self.format,
                src_color_range=source_range,
                dst_color_range=self.tags["color_range"],
                **target,
            )
        if self._filters:
            frame = self._upright(frame)
        frame.make_writable()
        frame.pict_type = av.video.frame.PictureType.NONE  # the encoder picks its own key frames
        for name, value in self.tags.items():
            setattr(frame, name, value)
        return frame

    def _upright(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._graph is None:
            graph = self._graph = av.filter.Graph()
            source = graph.add_buffer(None, *self._size, frame.format, time_base=frame.time_base)
            # A vertical flip alone returns rows of negative stride, so they are copied.
            steps = [graph.add(name, how) for name, how in (*self._filters, ("copy", None))]
            graph.link_nodes(source, *steps, graph.add("buffersink")).configure()
        self._graph.vpush(frame)
        return self._graph.vpull()

    def picture(self, frame: av.VideoFrame) -> YuvPicture:
        """A picture that shares the memory of a shaped frame."""
        dtype = np.dtype(np.uint8 if self.bits == 8 else np.uint16)
        planes = [
            np.ndarray(
                (plane.height, plane.width),
                dtype,
                memoryview(plane),
                0,
                (plane.line_size, dtype.itemsize),
            )
            for plane in frame.planes
        ]
        return YuvPicture(
            *planes,
            bits=self.bits,
            full_range=self.tags["color_range"] == _FULL_RANGE,
            matrix=_MATRICES.get(self.tags["colorspace"], "bt601"),
        )
