"""Copies an audio stream where that plays right, and converts it where it does not."""

from collections.abc import Collection
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av

from mirage_sdk.media.video.formats import Container
from mirage_sdk.media.video.tracks import AudioTrack, fraction

_PRIMING_PACKETS = 3  # that an edit list hides in every file: Apple's encoder adds 2,112 samples
_SAMPLE_RATE = 48_000  # the one that all the encoders take
_BITS_A_CHANNEL = 96_000
_LAYOUTS = {1: "mono", 2: "stereo", 3: "3.0", 4: "quad", 5: "5.0", 6: "5.1", 7: "6.1", 8: "7.1"}
_SURROUND_ENCODERS = ("aac", "libopus")


def uncopyable_sound(container: Any, indices: Collection[int]) -> set[int]:
    """The audio streams that an edit list trims, or whose format changes at a join."""
    joinable = container.format.flags & av.format.Flags.ts_discont.value
    if not joinable and "mov" not in container.format.name:
        return set()
    for stream in container.streams:
        if stream.index not in indices:
            stream.discard = av.stream.Discard.all
    found: set[int] = set()
    formats: dict[int, object] = {}
    started: set[int] = set()
    paused: set[int] = set()
    with suppress(av.InvalidDataError):  # reading it in earnest will say where
        for packet in container.demux([container.streams[index] for index in indices]):
            index = packet.stream.index
            if joinable:
                if (heard := _format_of(packet)) and formats.setdefault(index, heard) != heard:
                    found.add(index)
            elif packet.size:
                if _hides_sound(packet) or (index in paused and not packet.is_discard):
                    found.add(index)
                if not packet.is_discard:
                    started.add(index)
                elif index in started:
                    paused.add(index)
    return found


def _hides_sound(packet: Any) -> bool:
    if _is_pcm(packet.stream):
        return bool(packet.pts < 0 or packet.has_sidedata("skip_samples"))
    return bool(packet.pts < -_PRIMING_PACKETS * packet.duration)


def _format_of(packet: Any) -> tuple[int, int] | None:
    try:
        return next(((f.sample_rate, f.layout.nb_channels) for f in packet.decode()), None)
    except av.FFmpegError:
        return None


def _codec_of(stream: av.AudioStream) -> str:
    return str(stream.codec_context.codec.canonical_name)


def _is_pcm(stream: av.AudioStream) -> bool:
    return _codec_of(stream).startswith("pcm_")


def encoder_for(track: AudioTrack, container: Container) -> str | None:
    """The name of the encoder that a track needs, or None if it can be copied."""
    if _codec_of(track.stream) not in container.playable_sound:
        return container.sound_encoder
    if track.copyable:
        return None
    return _codec_of(track.stream) if _is_pcm(track.stream) else container.sound_encoder


class SoundWriter:
    """One audio stream of the output, with none of the source's tags but language."""

    def __init__(self, output: Any, template: av.AudioStream, encoder: str | None) -> None:
        self._resampler: av.AudioResampler | None = None
        self._heard: object = None
        self._copies = encoder is None
        self._last_time = -(2**62)
        if encoder is None:
            self.stream = output.add_stream_from_template(template, opaque=True)
        else:
            decoder, lossless = template.codec_context, encoder.startswith("pcm_")
            most = max(_LAYOUTS) if lossless or encoder in _SURROUND_ENCODERS else 2
            channels = min(max(decoder.layout.nb_channels, 1), most)
            rate = decoder.sample_rate if lossless else _SAMPLE_RATE
            self.stream = output.add_stream(encoder, rate)
            self.stream.codec_context.layout = _LAYOUTS[channels]
            self.stream.codec_context.bit_rate = _BITS_A_CHANNEL * channels
        self.stream.metadata.clear()
        self.stream.disposition = template.disposition
        if template.language:
            self.stream.metadata["language"] = template.language

    def encode(self, data: Any) -> list[Any]:
        """The packets for a packet to copy, for decoded audio, or for None, which ends it."""
        packets = ([] if data is None else [data]) if self._copies else self._converted(data)
        tick = fraction(self.stream.time_base)
        for packet in packets:  # in the output's coarser ticks, two may fall on one
            ticks = fraction(packet.time_base) / tick
            self._last_time = max(round(packet.pts * ticks), self._last_time + 1)
            packet.pts = packet.dts = self._last_time
            packet.duration, packet.time_base = round((packet.duration or 0) * ticks), tick
        return packets

    def _converted(self, sound: av.AudioFrame | None) -> list[Any]:
        encoder = self.stream.codec_context
        frames: list[av.AudioFrame | None] = []
        heard = sound and (sound.format.name, sound.layout.name, sound.sample_rate)
        if heard != self._heard:  # the encoder's own resampler takes only one format
            frames += self._resampler.resample(None) if self._resampler else []
            self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.sample_rate)
            self._heard = heard
        frames += self._resampler.resample(sound) if sound and self._resampler else [None]
        for frame in frames:
            if frame is not None and frame.pts is not None:
                ticks = fraction(frame.time_base) * encoder.sample_rate
                frame.pts, frame.time_base = round(frame.pts * ticks), Fraction(1, frame.rate)
        return [packet for frame in frames for packet in encoder.encode(frame)]
