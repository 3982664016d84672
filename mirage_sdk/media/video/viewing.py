"""What a player needs beyond the pixels: HDR mastering data, 360° projection and stereo layout."""

import io
import struct
from collections.abc import Mapping
from typing import Any

import av
from av.sidedata.sidedata import SideDataContainer, Type

from mirage_sdk.media.video.filters import Filters

SideData = Mapping[str, bytes]  # FFmpeg's structures, by the name of their type
_SAMPLE_ENTRIES = {
    "libx264": b"avc1",
    "libx265": b"hvc1",
    "libvpx-vp9": b"vp09",
    "libsvtav1": b"av01",
}
_STEREO_MODES = {1: 2, 2: 1}  # side by side and top and bottom: from FFmpeg's number to MP4's
_EQUIRECTANGULAR, _CUBEMAP, _TILE = 0, 1, 2
_CHROMATICITY_UNITS, _LIGHT_UNITS = 50_000, 10_000
_NEWER_THAN_PYAV_17 = range(28, 32)  # types of side data that it has no name for


def side_data_of(frame: av.VideoFrame) -> SideData:
    """A copy of a frame's side data. `frame.side_data` would keep the frame alive in a cycle."""
    if max(each.value for each in Type) < _NEWER_THAN_PYAV_17.start:
        steps = [("sidedata", f"mode=delete:type={number}") for number in _NEWER_THAN_PYAV_17]
        (frame,) = Filters(frame, steps).run(frame)
    container: Any = SideDataContainer
    entries = container(frame)
    return {kind.name: bytes(data) for kind in Type if (data := entries.get(kind)) is not None}


def _scaled(data: bytes, count: int, units: int, skip: int = 0) -> list[int]:
    """Some of a structure's ratios, as whole numbers of `units`."""
    parts = struct.unpack_from(f"{2 * count}i", data, 8 * skip)
    return [round(units * a / b) if b else 0 for a, b in zip(parts[::2], parts[1::2], strict=True)]


def _mastering(side_data: SideData) -> list[int] | None:
    """The x and y of green, blue, red and white, then the most and the least light."""
    if (data := side_data.get("MASTERING_DISPLAY_METADATA")) is None:
        return None
    colours = _scaled(data, 8, _CHROMATICITY_UNITS)
    least, most = _scaled(data, 2, _LIGHT_UNITS, skip=8)
    return [*colours[2:6], *colours[:2], *colours[6:], most, least]


def _light_levels(side_data: SideData) -> tuple[int, ...] | None:
    data = side_data.get("CONTENT_LIGHT_LEVEL")
    return None if data is None else struct.unpack_from("2I", data)


def encoder_parameters(side_data: SideData, codec: str) -> list[str]:
    """The settings with which x264 or x265 writes the HDR data into its stream."""
    names = ("mastering-display", "cll") if codec == "libx264" else ("master-display", "max-cll")
    parameters = []
    if mastering := _mastering(side_data):
        parameters.append(
            "{}=G({},{})B({},{})R({},{})WP({},{})L({},{})".format(names[0], *mastering)
        )
    if levels := _light_levels(side_data):
        parameters.append("{}={},{}".format(names[1], *levels))
    return parameters


def _box(kind: bytes, *parts: bytes) -> bytes:
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def _projection_box(data: bytes) -> bytes:
    kind, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("4i5I", data)
    if kind not in (_EQUIRECTANGULAR, _CUBEMAP, _TILE):
        return b""
    mapping = (
        _box(b"cbmp", struct.pack(">8xI", padding))
        if kind == _CUBEMAP
        else _box(b"equi", struct.pack(">4x4I", top, bottom, left, right))
    )
    pose = _box(b"prhd", struct.pack(">4x3i", yaw, pitch, roll))
    return _box(b"sv3d", _box(b"svhd", bytes(5)), _box(b"proj", pose, mapping))


def _boxes(side_data: SideData) -> bytes:
    boxes = b""
    if mastering := _mastering(side_data):
        boxes += _box(b"mdcv", struct.pack(">8H2I", *mastering))
    if levels := _light_levels(side_data):
        boxes += _box(b"clli", struct.pack(">2H", *levels))
    if data := side_data.get("AMBIENT_VIEWING_ENVIRONMENT"):
        room = *_scaled(data, 1, _LIGHT_UNITS), *_scaled(data, 2, _CHROMATICITY_UNITS, skip=1)
        boxes += _box(b"amve", struct.pack(">I2H", *room))
    if data := side_data.get("ICC_PROFILE"):
        boxes += _box(b"colr", b"prof", data)
    data = side_data.get("STEREO3D")
    if data and (mode := _STEREO_MODES.get(struct.unpack_from("i", data)[0])):
        boxes += _box(b"st3d", struct.pack(">4xB", mode))
    if data := side_data.get("SPHERICAL"):
        boxes += _projection_box(data)
    return boxes


def add_described_stream(output: Any, codec: str, side_data: SideData) -> Any:
    """A stream with no encoder, whose header will hold what a player needs of `side_data`.

    None if a player needs nothing of it.
    """
    if not (boxes := _boxes(side_data)):
        return None
    # PyAV gives a stream side data only from a template, so one is made: an MP4 with no frames.
    entry = _box(_SAMPLE_ENTRIES[codec], struct.pack(">6xH16x2H50x", 1, 16, 16), boxes)
    media = _box(
        b"mdia",
        _box(b"mdhd", struct.pack(">12xI8x", 1000)),
        _box(b"hdlr", struct.pack(">8x4s12x", b"vide")),
        _box(b"minf", _box(b"stbl", _box(b"stsd", struct.pack(">4xI", 1), entry))),
    )
    with av.open(io.BytesIO(_box(b"moov", _box(b"trak", media))), "r", "mov") as empty:
        return output.add_stream_from_template(empty.streams.video[0], opaque=True)
