"""Turns decoded frames into upright planar YUV that can be changed in place and played anywhere."""

from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.pictures import ColorMatrix, YuvPicture
from mirage_sdk.media.video.filters import Filters, Step
from mirage_sdk.media.video.formats import MATROSKA, WEBM, Container
from mirage_sdk.media.video.tracks import Item
from mirage_sdk.media.video.viewing import SideData, side_data_of

_MATRICES: dict[int, ColorMatrix] = {1: "bt709", 9: "bt2020", 10: "bt2020"}
_RGB, _UNSPECIFIED, _BT601, _DOLBY_IPT = 0, 2, 6, 15
_LIMITED_RANGE, _FULL_RANGE = 1, 2
# By the signs of the display matrix's a, b, c and d.
_UPRIGHT_FILTERS: dict[tuple[int, ...], list[Step]] = {
    (-1, 0, 0, -1): [("hflip", None), ("vflip", None)],
    (-1, 0, 0, 1): [("hflip", None)],
    (1, 0, 0, -1): [("vflip", None)],
    (0, 1, -1, 0): [("transpose", "clock")],
    (0, -1, 1, 0): [("transpose", "cclock")],
    (0, 1, 1, 0): [("transpose", "cclock_flip")],
    (0, -1, -1, 0): [("transpose", "clock_flip")],
}


class Layout(NamedTuple):
    """All that an encoder is opened for. `tags` are named as on a frame."""

    width: int
    height: int
    format: str
    pixel_aspect: Fraction
    tags: dict[str, int]


class FrameShaper:
    """Shapes the frames of one stream, whose size, turn and format may change at any frame."""

    def __init__(self, first: av.VideoFrame, container: Container | None) -> None:
        self._container = container
        self.bits = 8 if first.format.components[0].bits <= 8 else 10  # the most that players take
        self.side_data: SideData = side_data_of(first)
        if "DOVI_METADATA" in self.side_data and first.colorspace in (_UNSPECIFIED, _DOLBY_IPT):
            raise InputError("its colours are only in Dolby Vision; convert it to HDR10 first")
        self._turn = _upright_filters(self.side_data) or []
        self._chains: dict[str, tuple[object, Filters]] = {}
        self.flattened = False

    def shape(self, item: Item) -> tuple[av.VideoFrame, Layout]:
        """A frame that nothing else refers to: the decoder predicts later frames from its own."""
        frame, aspect = item.data, item.pixel_aspect
        if frame.key_frame and (turn := _upright_filters(side_data_of(frame))) is not None:
            self._turn = turn
        odd = frame.width % 2 or frame.height % 2
        # H.264 and HEVC hold an odd size only in 4:4:4, which phones and browsers refuse.
        exact = self._container == MATROSKA or frame.format.name.startswith("yuv444")
        chroma = "444" if odd and exact and self._container != WEBM else "420"
        pixel_format = f"yuv{chroma}p" + ("10le" if self.bits > 8 else "")
        if any(part.is_alpha for part in frame.format.components) and not frame.format.has_palette:
            # What was transparent must not come to light.
            frame = self._filtered("alpha", frame, [("premultiply", "inplace=1")])
            self.flattened = True
        size = frame.width, frame.height
        if self._container == WEBM and aspect != 1:  # its codecs have no pixel aspect
            size = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
            aspect = Fraction(1)
        frame, tags = _converted(frame, size, pixel_format)
        if self._turn:
            # A vertical flip alone returns rows of negative stride, so they are copied.
            frame = self._filtered("turn", frame, [*self._turn, ("copy", None)])
            aspect = 1 / aspect if self._turn[0][0] == "transpose" else aspect
        is_vp9 = self._container == WEBM and self.bits == 8
        if (frame.width % 2 or frame.height % 2) and chroma == "420" and not is_vp9:
            frame = _made_even(frame)
        frame.make_writable()
        for name, value in tags.items():
            setattr(frame, name, value)
        return frame, Layout(frame.width, frame.height, pixel_format, aspect, tags)

    def _filtered(self, job: str, frame: av.VideoFrame, steps: list[Step]) -> av.VideoFrame:
        kind = frame.width, frame.height, frame.format.name, frame.time_base, steps
        if job not in self._chains or self._chains[job][0] != kind:
            self._chains[job] = kind, Filters(frame, steps)
        return self._chains[job][1].run(frame)[0]

    def picture(self, frame: av.VideoFrame, layout: Layout) -> YuvPicture:
        """A picture that shares the memory of a shaped frame."""
        return YuvPicture(
            *_planes(frame),
            bits=self.bits,
            full_range=layout.tags["color_range"] == _FULL_RANGE,
            matrix=_MATRICES.get(layout.tags["colorspace"], "bt601"),
            pixel_aspect=float(layout.pixel_aspect),
        )


def _upright_filters(side_data: SideData) -> list[Step] | None:
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return None
    corners = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].reshape(2, 2).astype(float)
    corners /= np.abs(corners).max(axis=1, keepdims=True).clip(1)  # it may scale as well
    return _UPRIGHT_FILTERS.get(tuple(round(each) for each in corners.ravel().tolist()), [])


def _converted(
    frame: av.VideoFrame, size: tuple[int, int], pixel_format: str
) -> tuple[av.VideoFrame, dict[str, int]]:
    """The frame in a YUV format, and the colour tags that then describe it."""
    names = ("color_primaries", "color_range", "color_trc", "colorspace")
    tags: dict[str, int] = {name: getattr(frame, name) for name in names}
    from_rgb = frame.format.is_rgb or frame.format.has_palette
    if from_rgb:
        tags |= {"color_range": _LIMITED_RANGE, "colorspace": _BT601}
    elif frame.format.name.startswith("yuvj"):
        # Not every player heeds the full range, so it goes where a conversion is due anyway.
        tags["color_range"] = _FULL_RANGE if frame.format.name == "yuvj420p" else _LIMITED_RANGE
    if tags["colorspace"] == _RGB:
        tags["colorspace"] = _BT601
    if (frame.format.name, frame.width, frame.height) != (pixel_format, *size):
        matrix: dict[str, Any] = {"dst_colorspace": "ITU601"} if from_rgb else {}
        frame = frame.reformat(
            *size,
            pixel_format,
            src_color_range=_FULL_RANGE if from_rgb else frame.color_range,
            dst_color_range=tags["color_range"],
            **matrix,
        )
    return frame, tags


def _planes(frame: av.VideoFrame) -> list[Array]:
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else np.uint16)
    return [
        np.ndarray((p.height, p.width), dtype, memoryview(p), 0, (p.line_size, dtype.itemsize))
        for p in frame.planes
    ]


def _made_even(frame: av.VideoFrame) -> av.VideoFrame:
    """The frame with its last row or column repeated. FFmpeg's `pad` would drop it instead."""
    width, height = frame.width + frame.width % 2, frame.height + frame.height % 2
    even = av.VideoFrame(width, height, frame.format.name)
    for old, new in zip(_planes(frame), _planes(even), strict=True):
        added = (0, new.shape[0] - old.shape[0]), (0, new.shape[1] - old.shape[1])
        new[:] = np.pad(old, added, mode="edge")
    for name in ("pts", "duration", "time_base", "pict_type"):
        setattr(even, name, getattr(frame, name))
    return even
