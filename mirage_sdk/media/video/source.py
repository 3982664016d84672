"""Opens a video file, a network stream or a camera."""

import functools
import os
import re
import time
from collections.abc import Collection, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.demux import WALL_CLOCK, read_items, track_of
from mirage_sdk.media.video.formats import DEMUXERS, MOTION_JPEG_SUFFIXES
from mirage_sdk.media.video.sound import uncopyable_sound
from mirage_sdk.media.video.tracks import (
    AudioTrack,
    Item,
    Source,
    VideoTrack,
    check_frame_size,
)

_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
_NETWORK_TIMEOUT = 15.0
# PyAV 19, which Python 3.10 cannot have, always opens files whose tags are not UTF-8.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)


def is_url(name: str) -> bool:
    """Whether a name is a network address. Other URLs would get past the guards on files."""
    if not (scheme := re.match(r"(\w{2,})://", name)):
        return False
    if scheme[1] not in _SCHEMES:
        raise InputError(f"{scheme[0]} is not supported. Give a path, or {', '.join(_SCHEMES)}.")
    return True


def is_live(name: str) -> bool:
    """Whether an input names a camera or a URL rather than a file."""
    return is_url(name) or bool(re.fullmatch(r"camera:\d+|/dev/video\d+", name))


def without_secrets(name: str) -> str:
    """Text with the passwords and queries of its URLs left out, for messages and reports."""
    return re.sub(r"(://[^?\s']*)\?[^\s']*", r"\1", re.sub(r"://[^/\s]*@", "://", name))


def open_file(path: Path) -> Source:
    """A file in which any damage but an unfinished last frame is an error."""
    # Joined transport streams may renumber their streams, and the later would be lost unnoticed.
    options = {"format_whitelist": DEMUXERS, "merge_pmt_versions": "1"}
    demuxer = "mjpeg" if path.suffix.lower() in MOTION_JPEG_SUFFIXES else None  # looks like a photo
    reopen = functools.partial(
        av.open, os.fspath(path.absolute()), "r", demuxer, options, **_ANY_TAGS
    )
    source = _from_container(reopen(), live=False)
    if source.audio:
        with reopen() as container:
            for index in uncopyable_sound(container, source.audio):
                source.audio[index] = source.audio[index]._replace(copyable=False)
    return source


def open_live(name: str) -> Source:
    """`camera:N`, `/dev/videoN` or a URL."""
    if "://" not in name:
        return _from_camera(name)
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000"}
    container = av.open(name, options=options, timeout=_NETWORK_TIMEOUT, **_ANY_TAGS)
    # With a known length it is a file on a server, and no frame of it may be dropped.
    source = _from_container(container, live=not container.duration)
    if "mov" in container.format.name:  # it may have an edit list, and cannot be read twice to see
        source.audio = {i: track._replace(copyable=False) for i, track in source.audio.items()}
    return source


def _from_container(container: av.container.InputContainer, live: bool) -> Source:
    source = Source(
        lambda decoded: read_items(container, source, decoded), container.close, {}, live=live
    )
    try:
        _choose_streams(container, source)
    except InputError:
        container.close()
        raise
    return source


def _choose_streams(container: av.container.InputContainer, source: Source) -> None:
    pixels, unknown_sound = 0, False
    for stream in container.streams:
        is_cover = stream.disposition & av.stream.Disposition.attached_pic
        decoder: Any = stream.codec_context
        if isinstance(stream, av.VideoStream) and not is_cover:
            if decoder is None:
                raise InputError(
                    f"video stream {stream.index} is in a codec that cannot be decoded"
                )
            check_frame_size(pixels := pixels + decoder.width * decoder.height)
            source.video[stream.index] = track_of(stream)
        # Cameras without a microphone often declare a stream and send nothing, so it has no rate.
        elif isinstance(stream, av.AudioStream) and decoder is not None and decoder.sample_rate:
            source.audio[stream.index] = AudioTrack(stream, copyable=True)
        else:  # subtitles and data tracks carry GPS on drones and action cameras
            source.dropped_streams.append("cover art" if is_cover else stream.type)
            unknown_sound |= stream.type == "audio" and decoder is None
    if not source.video:
        raise InputError("it holds no video")
    # A spatial track in an unknown codec comes beside a plain one. A sole track must not be lost.
    if unknown_sound and not source.audio:
        raise InputError("its audio is in an unknown codec and cannot be copied; convert it first")


def _from_camera(name: str) -> Source:
    camera = (
        cv2.VideoCapture(int(name[7:])) if name.startswith("camera:") else cv2.VideoCapture(name)
    )
    if not camera.isOpened():
        raise InputError("the camera cannot be opened; check that it is plugged in and not in use")
    rate = Fraction(max(camera.get(cv2.CAP_PROP_FPS), 0) or 30).limit_denominator(1001)

    def frames(_: Collection[int]) -> Iterator[Item]:
        started = time.monotonic()
        while (reading := camera.read())[0]:
            frame = av.VideoFrame.from_ndarray(reading[1].astype("uint8"), "bgr24")
            frame.pts = round((time.monotonic() - started) / WALL_CLOCK)
            frame.duration, frame.time_base = round(1 / rate / WALL_CLOCK), WALL_CLOCK
            yield Item(0, frame)
        raise InputError("the camera stopped sending frames")

    return Source(frames, camera.release, {0: VideoTrack(rate, WALL_CLOCK)}, live=True)
