"""Reads a video file, a network stream or a camera as one series of frames and audio packets."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2

from mirage_sdk.errors import InputError
from mirage_sdk.media.outcome import check_pixel_count

# No playlists or scripts: a file must not be able to make us open other files.
_FILE_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,h264,hevc,yuv4mpegpipe,gif,dv"
_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "srt", "tcp", "udp")
_NETWORK_TIMEOUT = 15.0
_CLOCK_BASE = Fraction(1, 90_000)
_MISSING_SECONDS = 0.5
# PyAV 19, which Python 3.10 cannot have, always opens files whose tags are not UTF-8.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
)


class VideoTrack(NamedTuple):
    """What an encoder has to know beyond the frames."""

    rate: Fraction
    time_base: Fraction
    pixel_aspect: Fraction = Fraction(0)  # if unknown


# A stream's index, with a decoded video frame or an audio packet.
Item = tuple[int, Any]


@dataclass
class Source:
    """An open input. `live` ones go on at their own pace, whether or not we keep up."""

    items: Iterator[Item]
    video: dict[int, VideoTrack]
    audio: dict[int, av.AudioStream] = field(default_factory=dict)
    dropped_streams: list[str] = field(default_factory=list)
    live: bool = False
    frames: int | None = None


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
    """A file in which any damage is an error."""
    options = {"format_whitelist": _FILE_FORMATS}
    return _from_container(av.open(os.fspath(path.absolute()), options=options, **_ANY_TAGS), False)


def open_live(name: str) -> Source:
    """`camera:N`, `/dev/videoN` or a URL."""
    if "://" not in name:
        return _from_camera(name)
    options = {"rtsp_flags": "prefer_tcp", "analyzeduration": "1000000"}
    container = av.open(name, options=options, timeout=_NETWORK_TIMEOUT, **_ANY_TAGS)
    # With a known length it is a file on a server, and no frame of it may be dropped.
    return _from_container(container, live=not container.duration)


def _from_container(container: av.container.InputContainer, live: bool) -> Source:
    source = Source(iter(()), {}, live=live)
    # Motion JPEG and raw streams carry no times, and FFmpeg would make up 25 frames a second.
    by_clock = live and container.format.name in ("mpjpeg", "mjpeg", "h264", "hevc")
    for stream in container.streams:
        is_cover = stream.disposition & av.stream.Disposition.attached_pic
        if isinstance(stream, av.VideoStream) and not is_cover:
            if (decoder := stream.codec_context) is None:
                raise InputError(
                    f"video stream {stream.index} is in a codec that cannot be decoded"
                )
            check_pixel_count(decoder.width * decoder.height)
            decoder.thread_type = "SLICE" if live else "AUTO"  # frame threads add delay
            time_base = _CLOCK_BASE if by_clock else stream.time_base or _CLOCK_BASE
            rate = stream.guessed_rate or stream.average_rate or Fraction(30)
            ratios = rate, time_base, stream.sample_aspect_ratio or Fraction(0)
            source.video[stream.index] = VideoTrack(
                *(Fraction(each.numerator, each.denominator) for each in ratios)
            )
            source.frames = (source.frames or 0) + stream.frames or None
            if decoder.format and any(part.is_alpha for part in decoder.format.components):
                source.dropped_streams.append("transparency")
        elif isinstance(stream, av.AudioStream) and stream.codec_context is not None:
            source.audio[stream.index] = stream
        else:  # subtitles and data tracks carry GPS on drones and action cameras
            source.dropped_streams.append("cover art" if is_cover else stream.type)
    if not source.video:
        container.close()
        raise InputError("it holds no video")
    # A spatial track in an unknown codec comes beside a plain one. A sole track must not be lost.
    if "audio" in source.dropped_streams and not source.audio:
        container.close()
        raise InputError("its audio is in an unknown codec and cannot be copied; convert it first")
    source.items = _demux(container, source, by_clock)
    return source


def _demux(
    container: av.container.InputContainer, source: Source, by_clock: bool
) -> Iterator[Item]:
    started, end = time.monotonic(), 0.0
    last_pts: dict[int, int] = {}
    with container:
        packets: Iterator[Any] = container.demux()
        for packet in packets:
            index = packet.stream.index  # before PyAV 19, a flush packet's stream_index is 0
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if index in source.audio and packet.size:
                yield index, packet
            if (track := source.video.get(index)) is None:
                continue
            for frame in _decode(packet, source.live, end):
                frame.time_base = track.time_base
                step = max(round(1 / track.rate / track.time_base), 1)
                if by_clock:
                    frame.pts, step = round((time.monotonic() - started) / _CLOCK_BASE), 1
                # Raw streams have no times, and joined recordings start theirs again.
                if frame.pts is None or frame.pts <= last_pts.get(index, frame.pts - 1):
                    frame.pts = last_pts.get(index, -step) + step
                last_pts[index] = frame.pts
                end = max(end, float((frame.pts + step) * track.time_base))
                yield index, frame
        expected = (container.duration or 0) / av.time_base
        if not source.live and end < expected - _MISSING_SECONDS:
            raise InputError(f"it is cut short: it ends at {end:.1f} s of {expected:.1f} s")


def _decode(packet: Any, live: bool, seconds: float) -> list[av.VideoFrame]:
    """A damaged frame may hide a face from the detector but not from people, so none goes on."""
    try:
        frames: list[av.VideoFrame] = packet.decode()
        whole = [frame for frame in frames if not frame.is_corrupt]
        damaged = packet.is_corrupt or len(whole) < len(frames)
    except av.InvalidDataError:
        whole, damaged = [], True
    if damaged and not live:
        raise InputError(f"it is damaged or cut short near {seconds:.1f} s; re-encode it first")
    return whole


def _from_camera(name: str) -> Source:
    camera = (
        cv2.VideoCapture(int(name[7:])) if name.startswith("camera:") else cv2.VideoCapture(name)
    )
    if not camera.isOpened():
        raise InputError("the camera cannot be opened; check that it is plugged in and not in use")
    rate = Fraction(max(camera.get(cv2.CAP_PROP_FPS), 0) or 30).limit_denominator(1001)

    def frames() -> Iterator[Item]:
        started = time.monotonic()
        try:
            while (reading := camera.read())[0]:
                frame = av.VideoFrame.from_ndarray(reading[1].astype("uint8"), "bgr24")
                frame.pts = round((time.monotonic() - started) / _CLOCK_BASE)
                frame.time_base = _CLOCK_BASE
                yield 0, frame
            raise InputError("the camera stopped sending frames")
        finally:
            camera.release()

    return Source(frames(), {0: VideoTrack(rate, _CLOCK_BASE)}, live=True)
