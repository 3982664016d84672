"""Encodes protected frames, and copies audio, to a file or a stream."""

from typing import Any

import av

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.frames import FrameShaper
from mirage_sdk.media.video.source import Source

CONTAINERS = {
    **dict.fromkeys((".mp4", ".m4v"), "mp4"),
    **dict.fromkeys((".ts", ".mts", ".m2ts"), "mpegts"),
    **dict.fromkeys((".mpg", ".mpeg"), "mpeg"),
    ".3gp": "3gp",
    ".avi": "avi",
    ".flv": "flv",
    ".mkv": "matroska",
    ".mov": "mov",
    ".webm": "webm",
    ".wmv": "asf",
}
_STREAM_CONTAINERS = {
    "rtsp": "rtsp",
    "rtsps": "rtsp",
    "rtp": "rtp_mpegts",
    "rtmp": "flv",
    "rtmps": "flv",
}
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "18", "preset": "veryfast", "x265-params": "log-level=none"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"},
}
_LIVE_KEY_FRAME_INTERVAL = 30
_MAX_EARLY_PACKETS = 10_000


def container_for_url(url: str) -> str:
    """The container that a stream's protocol carries."""
    return _STREAM_CONTAINERS.get(url.partition(":")[0], "mpegts")


class VideoSink:
    """Mirrors the source's video and audio streams, with none of its tags but language."""

    def __init__(self, target: str, container_format: str, source: Source) -> None:
        self._source, self._format = source, container_format
        options = {"rtsp_transport": "tcp"} if container_format == "rtsp" else {}
        self._container = av.open(target, "w", container_format, options=options)
        self._streams: dict[int, Any] = {}
        # The header needs every video stream's first frame, so earlier packets wait for those.
        self._unconfigured = set(source.video)
        self._early: list[tuple[int, Any]] = []

    def configure(self, index: int, shaper: FrameShaper) -> None:
        """Set up the encoder of a video stream."""
        codec = "libx264" if shaper.bits == 8 else "libx265"  # HDR players expect HEVC
        codec = "libvpx-vp9" if self._format == "webm" else codec
        track, options = self._source.video[index], dict(_ENCODER_OPTIONS[codec])
        if self._source.live:
            options["g"] = str(_LIVE_KEY_FRAME_INTERVAL)
            options |= {"tune": "zerolatency"} if self._format != "webm" else {"lag-in-frames": "0"}
        if self._format in ("avi", "asf", "mpeg"):
            options["bf"] = "0"  # these cannot store the times of reordered frames
        stream: Any = self._container.add_stream(codec, track.rate, options)
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = shaper.width, shaper.height, shaper.format
        time_base = 1 / track.rate if self._format == "avi" else track.time_base
        stream.time_base = encoder.time_base = time_base
        encoder.thread_type = "SLICE" if self._source.live else "AUTO"
        if track.pixel_aspect:
            aspect = track.pixel_aspect
            encoder.sample_aspect_ratio = 1 / aspect if shaper.transposed else aspect
        if codec == "libx265" and self._format in ("mp4", "mov"):
            encoder.codec_tag = "hvc1"  # Apple's players refuse the default tag
        for name, value in shaper.tags.items():
            setattr(encoder, name, value)
        self._streams[index] = stream
        self._unconfigured.remove(index)
        if not self._unconfigured:
            self._add_audio()

    def _add_audio(self) -> None:
        for index, template in self._source.audio.items():
            try:
                stream = self._container.add_stream_from_template(template, opaque=True)
            except ValueError as error:
                raise InputError(
                    f"its audio cannot be copied into {self._format} ({error}); "
                    "write a .mkv or .mov file"
                ) from error
            stream.metadata.clear()
            stream.disposition = template.disposition
            if template.language:
                stream.metadata["language"] = template.language
            self._streams[index] = stream

    def write(self, index: int, item: Any) -> None:
        """Take a protected frame or an audio packet."""
        packets = self._streams[index].encode(item) if index in self._source.video else [item]
        self._early += [(index, packet) for packet in packets]
        if self._unconfigured and len(self._early) < _MAX_EARLY_PACKETS:
            return
        self._check_started()
        for stream_index, packet in self._early:
            packet.stream = self._streams[stream_index]
            self._container.mux(packet)
        self._early = []

    def _check_started(self) -> None:
        if self._unconfigured:
            raise InputError(f"video stream {min(self._unconfigured)} gave no frame")

    def finish(self) -> None:
        """Write the frames that the encoders still hold."""
        self._check_started()
        for index in self._source.video:
            self.write(index, None)

    def close(self) -> None:
        """Write the trailer and release the output."""
        self._container.close()
