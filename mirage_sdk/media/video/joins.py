"""Moves packets onto one clock that starts at 0 and runs on across joined recordings."""

import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from fractions import Fraction
from statistics import median_high, median_low
from typing import Any

from mirage_sdk.media.video.tracks import fraction

_SAMPLE = 5  # packets whose median time is trusted, so that two bad ones mean nothing
_LONGEST_PAUSE = 10  # seconds; as for FFmpeg, a longer one in a broadcast format is a join
_LONGEST_REORDER = 1  # seconds by which a frame may be shown before one that is stored earlier
_PADDING_PACKETS = 2  # an audio encoder adds up to one before the sound and one after it
_FILE_LOOKAHEAD, _LIVE_LOOKAHEAD = 500, 30


def _seconds(packet: Any, ticks: int) -> Fraction:
    return ticks * fraction(packet.time_base)


def _decoded_at(packet: Any) -> Fraction:
    return _seconds(packet, packet.dts)


def _shown_at(packet: Any) -> Fraction:
    return _seconds(packet, packet.dts if packet.pts is None else packet.pts)


def _is_timed(packet: Any) -> bool:
    return (packet.dts is not None or packet.pts is not None) and not packet.is_discard


def _shift(packet: Any, seconds: Fraction) -> None:
    ticks = round(seconds / fraction(packet.time_base))
    packet.pts = None if packet.pts is None else packet.pts + ticks
    packet.dts = None if packet.dts is None else packet.dts + ticks


class Joiner:
    """All streams move by the same amount, so sound stays in step with the picture.

    `may_restart` is whether the format's clock may go back, and `may_leap` whether a long pause in
    every stream is a join too.
    """

    def __init__(
        self,
        packets: Iterator[Any],
        frame_seconds: dict[int, Fraction],
        audio: Collection[int],
        *,
        may_restart: bool,
        may_leap: bool,
        live: bool,
    ) -> None:
        self._packets, self._frame_seconds = packets, frame_seconds
        self._streams = [*frame_seconds, *audio]
        self._may_restart, self._may_leap = may_restart, may_leap
        self._lookahead = _LIVE_LOOKAHEAD if live else _FILE_LOOKAHEAD
        self._ahead: deque[Any] = deque()
        # For each stream, its last decoding times and where its last packets end, on the new clock.
        self._times: dict[int, deque[Fraction]] = defaultdict(lambda: deque(maxlen=_SAMPLE))
        self._ends: dict[int, deque[Fraction]] = defaultdict(lambda: deque(maxlen=_SAMPLE))
        self._offsets: dict[int, Fraction] = {}
        self._newest_offset = Fraction(0)
        self._filled_until: dict[int, Fraction] = {}

    def __iter__(self) -> Iterator[tuple[Any, bool]]:
        """Each packet, and whether it starts another recording in its stream."""
        if self._may_leap:
            for index in self._streams:
                self._mend_first_time(index)
        self._newest_offset = self._offset_of_next_recording(at_start=True)
        self._offsets = dict.fromkeys(self._streams, self._newest_offset)
        while (packet := next(self._upcoming(), None)) is not None:
            index = packet.stream.index
            joined = self._starts_again(packet)
            if joined:
                self._follow(packet)
            self._ahead.popleft()
            _shift(packet, self._offsets[index])
            if _is_timed(packet):
                if self._is_overlapping_padding(packet):
                    continue
                self._ends[index].append(_shown_at(packet) + self._duration(packet))
                if packet.dts is not None:
                    self._times[index].append(_decoded_at(packet))
            yield packet, joined and packet.is_keyframe

    def _upcoming(self) -> Iterator[Any]:
        """The next packets, which are read only when asked for, and stay in line."""
        for position in range(self._lookahead):
            if position == len(self._ahead):
                if (packet := next(self._packets, None)) is None:
                    return
                self._ahead.append(packet)
            yield self._ahead[position]

    def _upcoming_of(self, index: int) -> Iterator[Any]:
        return (p for p in self._upcoming() if p.stream.index == index and _is_timed(p))

    def _duration(self, packet: Any) -> Fraction:
        usual = self._frame_seconds.get(packet.stream.index, Fraction(0))
        return _seconds(packet, packet.duration or 0) or usual

    def _mend_first_time(self, index: int) -> None:
        """Every other time is counted from it, so it must not be a stray."""
        sample = list(itertools.islice(self._upcoming_of(index), 3))
        if len(sample) == 3 and all(each.dts is not None for each in sample):
            first, second, third = map(_decoded_at, sample)
            if abs(second - first) > _LONGEST_PAUSE > abs(third - second):
                _shift(sample[0], 2 * second - third - first)

    def _is_jump(self, time: Fraction, since: Fraction) -> bool:
        latest = max(median_high(ends) for ends in self._ends.values() if ends)
        return time <= since or (self._may_leap and time > latest + _LONGEST_PAUSE)

    def _starts_again(self, packet: Any) -> bool:
        index = packet.stream.index
        if not (self._may_restart and packet.dts is not None and self._times[index]):
            return False
        if not (self._may_leap or packet.is_keyframe):
            return False
        offset, times = self._offsets[index], self._times[index]
        if not self._is_jump(_decoded_at(packet) + offset, times[-1]):
            return False
        sample = itertools.islice(self._upcoming_of(index), _SAMPLE)
        later = median_low(_decoded_at(each) for each in sample if each.dts is not None)
        return self._is_jump(later + offset, median_low(times))

    def _follow(self, packet: Any) -> None:
        """Put a stream that has jumped onto the next recording's clock."""
        index = packet.stream.index
        earliest = max(self._ends[index]) - (_PADDING_PACKETS + 1) * self._duration(packet)
        # The first stream to jump finds the offset, and the others take it over.
        if self._offsets[index] == self._newest_offset or self._is_jump(
            _shown_at(packet) + self._newest_offset, earliest
        ):
            self._newest_offset = self._offset_of_next_recording(at_start=False)
        self._offsets[index] = self._newest_offset
        self._filled_until[index] = max(self._ends[index])
        self._times[index].clear()

    def _is_overlapping_padding(self, packet: Any) -> bool:
        index = packet.stream.index
        if index in self._frame_seconds or index not in self._filled_until:
            return False
        if _shown_at(packet) + self._duration(packet) / 2 < self._filled_until[index]:
            return True
        del self._filled_until[index]
        return False

    def _offset_of_next_recording(self, at_start: bool) -> Fraction:
        """What makes its picture follow the last one's, or its sound if that is the longer."""
        gaps = {index: self._gap(index, at_start) for index in self._streams}
        pictures = [gap[0] for index in self._frame_seconds if (gap := gaps[index])]
        needed = [
            offset
            for offset, duration in filter(None, gaps.values())
            if not pictures or offset > max(pictures) + _PADDING_PACKETS * duration
        ]
        return max([*pictures, *needed], default=self._newest_offset)

    def _gap(self, index: int, at_start: bool) -> tuple[Fraction, Fraction] | None:
        """The offset that would join one stream without a gap, and the length of its packets."""
        upcoming, ends = self._upcoming_of(index), [*self._ends[index]]
        if not at_start:
            if not self._times[index]:
                return None
            offset, last = self._offsets[index], self._times[index][-1]
            for packet in upcoming:  # the rest of the last recording
                time = last if packet.dts is None else _decoded_at(packet) + offset
                if packet.dts is not None and self._is_jump(time, last):
                    if not packet.is_keyframe:  # the same recording, whose clock was set
                        step = self._duration(packet)
                        return last + step - _decoded_at(packet), step
                    upcoming = itertools.chain([packet], upcoming)
                    break
                last = time
                ends.append(_shown_at(packet) + offset + self._duration(packet))
        if not (first := list(itertools.islice(upcoming, _SAMPLE))):
            return None
        starts = [_shown_at(packet) for packet in first]
        earliest = min(starts[0], median_low(starts)) - _LONGEST_REORDER
        start = min(each for each in starts if each >= earliest)
        return max(ends, default=0) - start, self._duration(first[0])
