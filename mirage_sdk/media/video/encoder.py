"""Encodes one video stream, keeping each frame's size, time and duration."""

import os
from typing import Any

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.formats import AVI, MOV, MP4, WEBM, Container
from mirage_sdk.media.video.frames import FrameShaper, Layout
from mirage_sdk.media.video.tracks import LARGE_FRAME_PIXELS, VideoTrack, fraction
from mirage_sdk.media.video.viewing import add_described_stream, encoder_parameters

_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast", "forced-idr": "1"},
    "libx265": {"crf": "18", "preset": "veryfast", "forced-idr": "1"},
    "libsvtav1": {"crf": "20", "preset": "10"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"},
}
_LIVE_KEY_FRAME_INTERVAL = 30
_MOST_THREADS = 8  # each holds frames of its own
_LONGEST_PUSH = 0.5  # seconds by which a frame may be late to get a tick of its own
_GLOBAL_HEADER = av.codec.context.Flags.global_header.value


class VideoEncoder:
    """When the layout changes, a new encoder carries on in the same stream."""

    def __init__(
        self, output: Any, container: Container, track: VideoTrack, shaper: FrameShaper, live: bool
    ) -> None:
        self._container, self._live, self._side_data = container, live, shaper.side_data
        # Above 8 bits, players expect HEVC, and the VP9 encoder in PyAV's wheels does not go.
        codecs = ("libvpx-vp9", "libsvtav1") if container == WEBM else ("libx264", "libx265")
        self._codec = codecs[shaper.bits > 8]
        self._rate = track.rate
        self._tick = 1 / track.rate if container == AVI else track.time_base
        self._global_header = bool(output.format.flags & av.format.Flags.global_header.value)
        self.stream = add_described_stream(output, self._codec, shaper.side_data)
        self.stream = self.stream or output.add_stream(self._codec, track.rate)
        self.stream.time_base = self._tick
        self._encoder: Any = None
        self._layout: Layout | None = None
        self._new_header: bytes | None = None
        self._durations: dict[int, int] = {}  # by time, of the frames that the encoder holds
        self._last_frame: av.VideoFrame | None = None
        self._last_pts, self._last_dts = -1, -(2**62)

    def encode(self, frame: av.VideoFrame, layout: Layout) -> list[Any]:
        """The packets that are ready after this frame."""
        packets = []
        if self._layout is None:
            header = self.stream.codec_context
            self._open(layout, header if header.is_encoder else None)
            if not header.is_encoder:
                self._describe(header, layout)
                header.extradata = self._encoder.extradata
        elif layout != self._layout:
            packets = self._timed(self._encoder.encode(None))
            self._open(layout)
            self._new_header = self._encoder.extradata
        ticks = fraction(frame.time_base) / self._tick
        wanted = round((frame.pts or 0) * ticks)
        if (self._last_pts - wanted) * self._tick > _LONGEST_PUSH:
            raise InputError(
                f"its frames' times cannot be kept in {self._container.muxer}; write another format"
            )
        self._last_pts, self._last_frame = max(wanted, self._last_pts + 1), frame
        frame.duration = self._durations[self._last_pts] = max(round(frame.duration * ticks), 1)
        frame.pts, frame.time_base = self._last_pts, self._tick
        return packets + self._timed(self._encoder.encode(frame))

    def finish(self) -> list[Any]:
        """The packets that the encoder still holds."""
        packets, frame, step = [], self._last_frame, round(1 / self._rate / self._tick)
        if frame and self._layout and not self._container.stores_durations:
            held_for = frame.duration - step
            if held_for > step:  # so a copy marks the end of a held last frame
                frame.pts, frame.duration = self._last_pts + held_for, step
                packets = self.encode(frame, self._layout)
        return packets + self._timed(self._encoder.encode(None))

    def _describe(self, context: Any, layout: Layout) -> None:
        context.width, context.height, context.pix_fmt = layout.width, layout.height, layout.format
        context.framerate, context.sample_aspect_ratio = self._rate, layout.pixel_aspect
        for name, value in layout.tags.items():
            setattr(context, name, value)
        if self._codec == "libx265" and self._container in (MP4, MOV):
            context.codec_tag = "hvc1"  # Apple's players refuse the default tag

    def _open(self, layout: Layout, encoder: Any = None) -> None:
        self._layout, self._encoder = layout, None  # freed before the next one takes its memory
        encoder = self._encoder = encoder or av.CodecContext.create(self._codec, "w")
        self._describe(encoder, layout)
        encoder.time_base, encoder.bit_rate = self._tick, 0
        encoder.flags = _GLOBAL_HEADER if self._global_header else 0
        no_delay = self._live or layout.width * layout.height > LARGE_FRAME_PIXELS
        encoder.thread_type = "SLICE" if no_delay else "AUTO"
        encoder.thread_count = _MOST_THREADS if (os.cpu_count() or 1) > _MOST_THREADS else 0
        encoder.options = self._options(no_delay)
        encoder.open()

    def _options(self, no_delay: bool) -> dict[str, str]:
        options = dict(_OPTIONS[self._codec])
        if self._live:
            options["g"] = str(_LIVE_KEY_FRAME_INTERVAL)
        if self._codec == "libsvtav1":
            os.environ.setdefault("SVT_LOG", "1")  # its only way to print errors alone
            return options | ({"svtav1-params": "pred-struct=1:lp=1"} if no_delay else {})
        if self._codec == "libvpx-vp9":
            return options | ({"lag-in-frames": "0"} if no_delay else {})
        # Each key frame states its size, so that a player can seek across a change of it.
        parameters = ["repeat-headers=1", *encoder_parameters(self._side_data, self._codec)]
        parameters += [] if self._container.reorders else ["bframes=0"]
        parameters += ["log-level=none"] if self._codec == "libx265" else []
        options[f"{self._codec.removeprefix('lib')}-params"] = ":".join(parameters)
        return options | ({"tune": "zerolatency"} if no_delay else {})

    def _timed(self, packets: list[Any]) -> list[Any]:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            # A new encoder starts its decoding times early, to make room for B-frames.
            self._last_dts = packet.dts = max(min(packet.dts, packet.pts), self._last_dts + 1)
            if self._new_header:  # MP4 and FLV keep the size in a header, which this replaces
                kind: Any = packet_sidedata_type_from_literal("new_extradata")
                make: Any = PacketSideData
                header = make(kind, len(self._new_header))
                header.update(self._new_header)
                packet.set_sidedata(header)
                self._new_header = None
        return packets
