"""What the stages of reading and writing a video pass to each other."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import av

from mirage_sdk.errors import InputError

MAX_FRAME_PIXELS = 40_000_000  # 8K is up to 8192x4608, or 38 million
LARGE_FRAME_PIXELS = 10_000_000  # above 4K, few frames are kept waiting, to bound the memory


class VideoTrack(NamedTuple):
    """A video stream's usual frame rate, and the tick in which its frames are timed."""

    rate: Fraction
    time_base: Fraction


class AudioTrack(NamedTuple):
    """An audio stream. It is not `copyable` if its packets as they are would play wrongly."""

    stream: av.AudioStream
    copyable: bool


class Item(NamedTuple):
    """A video frame, an audio packet or decoded audio, with the index of its stream."""

    stream: int
    data: Any
    pixel_aspect: Fraction = Fraction(1)


@dataclass
class Source:
    """An open input. `live` ones go on at their own pace, whether or not we keep up.

    `read` takes the audio streams to decode. It gives progressive frames and audio whose times
    start near 0 and always rise, and adds to `notes` what the user should know.
    """

    read: Callable[[Collection[int]], Iterator[Item]]
    close: Callable[[], object]
    video: dict[int, VideoTrack]
    audio: dict[int, AudioTrack] = field(default_factory=dict)
    dropped_streams: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    live: bool = False

    def note(self, text: str) -> None:
        """Say something once, however often it happens."""
        if text not in self.notes:
            self.notes.append(text)


def fraction(ratio: Any) -> Fraction:
    """One of PyAV's ratios, whose type depends on its version. An unknown one is 0."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(0)


def shown_pixels(width: int, height: int, pixel_aspect: Fraction) -> int:
    """The size of a frame once it is stretched to square pixels."""
    return int(width * height * max(pixel_aspect, 1 / pixel_aspect))


def check_frame_size(pixels: int) -> None:
    """Refuse frames that would exhaust memory."""
    if pixels > MAX_FRAME_PIXELS:
        raise InputError(
            f"its frames have {pixels / 10**6:.0f} megapixels and the limit for video is "
            f"{MAX_FRAME_PIXELS // 10**6}, just above 8K; scale it down first"
        )
