"""Reads a container as one series of well-timed frames and audio."""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterator
from fractions import Fraction
from typing import Any

import av

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.clock import Clock
from mirage_sdk.media.video.decoder import UNFINISHED, WITHOUT_PLAYING_TIMES, VideoDecoder
from mirage_sdk.media.video.filters import Deinterlacer
from mirage_sdk.media.video.joins import Joiner
from mirage_sdk.media.video.tracks import Item, Source, VideoTrack, fraction

WALL_CLOCK = Fraction(1, 90_000)
_FEWEST_TICKS = 10_000  # a second, so that a field or a mended frame has a tick of its own
_HIGHEST_RATE = 1000  # beyond this FFmpeg's guess is the clock's rate and not the frames'
_LIVE_PAUSE = Fraction(1, 2)  # seconds; looking into shorter ones would delay every late frame
_STATE_THEIR_LENGTH = ("asf", "avi", "flv", "matroska", "mxf")
_SLACK_SECONDS, _SLACK_SHARE, _SLACK_FRAMES = 0.5, 0.1, 2.5  # stated lengths are inexact


def track_of(stream: av.VideoStream) -> VideoTrack:
    """The rate of a stream, and the tick that its frames will be timed in."""
    guessed, average = fraction(stream.guessed_rate), fraction(stream.average_rate)
    rates = [average] if guessed == 2 * average else [guessed, average]  # it may count fields
    rate = next((each for each in rates if 0 < each <= _HIGHEST_RATE), Fraction(25))
    ticks = (fraction(stream.time_base) or WALL_CLOCK).denominator
    return VideoTrack(rate, Fraction(1, ticks * math.ceil(_FEWEST_TICKS / ticks)))


def read_items(
    container: av.container.InputContainer, source: Source, decoded_audio: Collection[int]
) -> Iterator[Item]:
    """See `Source.read`."""
    name = container.format.name.partition(",")[0]
    broadcast = bool(container.format.flags & av.format.Flags.ts_discont.value)
    length = _Length(container, source)
    lanes: dict[int, _VideoLane | _AudioLane] = {}
    # Motion JPEG and raw streams carry no times, and FFmpeg would make up 25 frames a second.
    by_wall_clock = source.live and name in ("mpjpeg", "mjpeg", "h264", "hevc")
    for stream in container.streams.video:
        if stream.index in source.video:
            lanes[stream.index] = _VideoLane(stream, source, by_wall_clock)
    for index, track in source.audio.items():
        lanes[index] = _AudioLane(track.stream, source, index in decoded_audio)
    packets = (packet for packet in length.packets() if packet.stream.index in lanes)
    joiner = Joiner(
        packets,
        {index: 1 / track.rate for index, track in source.video.items()},
        source.audio,
        may_restart=name != "mov",  # where going back is an edit list's doing
        may_leap=broadcast,
        live=source.live,
    )
    for packet, joined in ((each, False) for each in packets) if by_wall_clock else joiner:
        yield from lanes[packet.stream.index].push(packet, joined)
    length.check()
    for index, lane in lanes.items():
        yield from lane.finish(length.stated_duration(index))


class _Length:
    """Compares what a file holds with what its header says."""

    def __init__(self, container: av.container.InputContainer, source: Source) -> None:
        self._container, self._source = container, source
        self._format = container.format.name.partition(",")[0]
        self._counts: Counter[int] = Counter()
        self._positions: dict[int, int] = {}
        self._end = 0.0
        self._whole = True

    def packets(self) -> Iterator[Any]:
        """The container's packets, counted on their way."""
        packets: Iterator[Any] = self._container.demux()
        try:
            for packet in packets:
                self._counts[packet.stream.index] += bool(packet.size)
                self._check_order(packet)
                self._whole &= not packet.is_corrupt
                if packet.stream.type == "video" and self._format in WITHOUT_PLAYING_TIMES:
                    packet.pts = None  # FFmpeg's guess is late by the B-frames
                if (start := packet.dts if packet.pts is None else packet.pts) is not None:
                    track = self._source.video.get(packet.stream.index)
                    duration = (packet.duration or 0) * fraction(packet.time_base)
                    duration = duration or (1 / track.rate if track else 0)
                    self._end = max(self._end, float(start * fraction(packet.time_base) + duration))
                if packet.size:
                    yield packet
        except av.InvalidDataError as error:
            if self._source.live or self._format != "mov":  # whose index tells what is missing
                raise InputError(f"it is damaged or cut short near {self._end:.1f} s") from error

    def _check_order(self, packet: Any) -> None:
        """FFmpeg gives the end of a recording last of all if the next renumbers its streams."""
        if self._format == "mpegts" and packet.pos is not None:
            if packet.pos < self._positions.get(packet.stream.index, 0) and not self._source.live:
                raise InputError(
                    "it joins recordings of different devices; protect them separately"
                )
            self._positions[packet.stream.index] = packet.pos

    def check(self) -> None:
        """Refuse a file that lacks more than its last frame."""
        if self._source.live:
            return
        for index, track in self._source.video.items():
            stream: Any = self._container.streams[index]
            stated, allowed = self._end, _SLACK_FRAMES / track.rate
            if self._format == "mov":
                stated += float((len(stream.index_entries) - self._counts[index]) / track.rate)
            elif self._format in _STATE_THEIR_LENGTH:
                stated = (self._container.duration or 0) / av.time_base
                if self._format == "avi":  # for which FFmpeg shortens the duration with the file
                    stated = float(stream.frames * fraction(stream.time_base))
                allowed = max(allowed, min(_SLACK_SECONDS, _SLACK_SHARE * stated))
            if stated - self._end > allowed:
                raise InputError(f"it is cut short: it ends at {self._end:.1f} s of {stated:.1f} s")
            if self._format in ("matroska", "mov") and (stated - self._end) * track.rate > 0.9:
                self._whole = False
                self._source.note(UNFINISHED)

    def stated_duration(self, index: int) -> Fraction | None:
        """How long an MP4 shows a stream. With B-frames its last frame's own duration is wrong."""
        stream = self._container.streams[index]
        if self._format != "mov" or not self._whole or not stream.duration:
            return None
        return stream.duration * fraction(stream.time_base)


class _VideoLane:
    """From the packets of one video stream to its frames."""

    def __init__(self, stream: av.VideoStream, source: Source, by_wall_clock: bool) -> None:
        self._track = track = source.video[stream.index]
        self._started = time.monotonic() if by_wall_clock else None
        self._first_time: int | None = None
        self._decoder, self._deinterlacer = VideoDecoder(stream, source), Deinterlacer()
        pause = _LIVE_PAUSE if source.live else Fraction(3, 2) / track.rate
        step = max(round(1 / track.rate / track.time_base), 1)
        self._clock = Clock(step, round(pause / track.time_base), hold_last=not source.live)
        if by_wall_clock:
            self._clock = Clock(1, 2**62, hold_last=False)

    def push(self, packet: Any, joined: bool) -> Iterator[Item]:
        if joined:
            yield from self._timed(self._decoder.end_recording(cut=False))
        yield from self._timed(self._decoder.push(packet))

    def finish(self, duration: Fraction | None) -> Iterator[Item]:
        yield from self._timed(self._decoder.end_recording(cut=True))
        rest = self._clock.finish()
        if rest and duration and self._first_time is not None:
            last = rest[-1].data
            remaining = self._first_time + round(duration / self._track.time_base) - last.pts
            last.duration = max(last.duration, remaining)
        for item in rest:
            # A held frame must be stored last too, or another would get its duration.
            if (
                item is rest[-1]
                and item.data.duration * self._track.time_base * self._track.rate > 2
            ):
                item.data.pict_type = av.video.frame.PictureType.I
            yield from self._deinterlacer.push(item)
        yield from self._deinterlacer.finish()

    def _timed(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            frame = item.data
            frame.pict_type = av.video.frame.PictureType.NONE  # the encoder picks its own
            if self._started is not None:
                frame.pts = round((time.monotonic() - self._started) / self._track.time_base)
            if self._first_time is None:
                self._first_time = frame.pts
            for timed in self._clock.push(item):
                yield from self._deinterlacer.push(timed)


class _AudioLane:
    """Passes the packets of one audio stream on, or decodes them, which applies an edit list."""

    def __init__(self, stream: av.AudioStream, source: Source, decode: bool) -> None:
        self._source, self._decode = source, decode
        self._index, self._shown = stream.index, False
        self._clock: Clock | None = None

    def push(self, packet: Any, joined: bool) -> Iterator[Item]:
        if packet.is_discard and self._shown and not self._decode:
            return  # it lies past the end of an edit list
        self._shown |= not packet.is_discard
        try:
            parts = packet.decode() if self._decode else [packet]
        except av.FFmpegError:
            self._source.note("some of its sound is damaged and was left out")
            return
        for part in parts:
            tick = fraction(packet.time_base)
            if self._decode:
                part.duration = round(Fraction(part.samples, part.sample_rate) / tick)
            if self._clock is None:
                step = max(packet.duration or part.duration or 1, 1)
                pause = round(_LIVE_PAUSE / tick) if self._source.live else step * 3 // 2
                self._clock = Clock(step, pause, hold_last=False)
            yield from self._clock.push(Item(self._index, part))

    def finish(self, duration: Fraction | None) -> list[Item]:
        return self._clock.finish() if self._clock else []
