"""Writes protected frames and the sound to a file or a stream."""

from typing import Any

import av

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.encoder import VideoEncoder
from mirage_sdk.media.video.formats import MP4, Container
from mirage_sdk.media.video.frames import FrameShaper, Layout
from mirage_sdk.media.video.sound import SoundWriter, encoder_for
from mirage_sdk.media.video.tracks import Item, Source, VideoTrack, fraction

_MAX_EARLY_ITEMS = 10_000
_MUXER_OPTIONS = {
    "rtsp": {"rtsp_transport": "tcp"},
    MP4.muxer: {"strict": "unofficial"},  # without which a 360° projection is not written
}


class VideoSink:
    """Mirrors the source's video and audio streams, with none of its tags but language."""

    def __init__(self, target: str, container: Container, source: Source) -> None:
        self.container, self._source = container, source
        options = _MUXER_OPTIONS.get(container.muxer, {})
        self._output = av.open(target, "w", container.muxer, container_options=options)
        # By stream, the encoder of each audio stream that cannot be copied.
        self.converted = {
            index: encoder
            for index, track in source.audio.items()
            if (encoder := encoder_for(track, container))
        }
        self._video: dict[int, VideoEncoder] = {}
        self._sound: dict[int, SoundWriter] = {}
        # The header needs every video stream's first frame, so what comes before those waits.
        self._early_packets: list[tuple[Any, Any]] = []
        self._early_sound: list[Item] = []

    def write_frame(
        self, index: int, frame: av.VideoFrame, layout: Layout, shaper: FrameShaper
    ) -> None:
        """Take a protected frame."""
        if index not in self._video:
            track = self._source.video[index]
            if (tick := fraction(frame.time_base)) != track.time_base:  # fields have become frames
                track = VideoTrack((1 / (frame.duration * tick)).limit_denominator(1001), tick)
            self._video[index] = VideoEncoder(
                self._output, self.container, track, shaper, self._source.live
            )
        encoder = self._video[index]
        self._early_packets += [(encoder.stream, each) for each in encoder.encode(frame, layout)]
        self._write_waiting()

    def write_sound(self, item: Item) -> None:
        """Take an audio packet, or decoded audio for a stream in `converted`."""
        self._early_sound.append(item)
        self._write_waiting()

    def finish(self) -> None:
        """Write what the encoders still hold."""
        self._check_started()
        for encoder in self._video.values():
            self._early_packets += [(encoder.stream, each) for each in encoder.finish()]
        self._early_sound += [Item(index, None) for index in self._source.audio]
        self._write_waiting()

    def close(self) -> None:
        """Write the trailer and release the output."""
        self._output.close()

    def _check_started(self) -> None:
        if missing := self._source.video.keys() - self._video.keys():
            raise InputError(f"video stream {min(missing)} gave no frame")

    def _write_waiting(self) -> None:
        waiting = len(self._early_packets) + len(self._early_sound)
        if len(self._video) < len(self._source.video) and waiting < _MAX_EARLY_ITEMS:
            return
        self._check_started()
        for index, track in self._source.audio.items():
            if index not in self._sound:
                encoder = self.converted.get(index)
                self._sound[index] = SoundWriter(self._output, track.stream, encoder)
        self._output.start_encoding()
        packets, self._early_packets = self._early_packets, []
        for item in self._early_sound:
            writer = self._sound[item.stream]
            packets += [(writer.stream, packet) for packet in writer.encode(item.data)]
        self._early_sound = []
        for stream, packet in packets:
            packet.stream = stream
            self._output.mux(packet)
