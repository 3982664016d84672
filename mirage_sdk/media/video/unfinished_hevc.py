"""Finds an unfinished last frame in an HEVC stream, which FFmpeg fills in without a word."""

from typing import Any

import av
import numpy as np

from mirage_sdk.arrays import Array

_FILLER = b"\xa5\x5a" * 512
_LONGEST_GROUP = 1000  # packets from a key frame on; memory would otherwise grow with the clip


class LastGroup:
    """Keeps the packets since the last key frame of a stream that has no lengths in it."""

    def __init__(self, header: bytes | None) -> None:
        self._header = header
        self._packets: list[bytes] = []

    def add(self, packet: Any) -> None:
        """Take the stream's next packet."""
        if packet.is_keyframe or len(self._packets) == _LONGEST_GROUP:
            self._packets = []
        if packet.is_keyframe or self._packets:
            self._packets.append(bytes(packet))

    def is_unfinished(self) -> bool:
        """A whole frame is the same whatever follows it."""
        if not self._packets:
            return False
        first, second = (self._last_pictures(ending) for ending in (b"", _FILLER))
        return not all(map(np.array_equal, first, second))

    def _last_pictures(self, ending: bytes) -> list[Array]:
        decoder: Any = av.CodecContext.create("hevc", "r")
        decoder.extradata, decoder.thread_type = self._header, "NONE"
        try:
            for data in self._packets[:-1]:
                decoder.decode(_packet(data))
            frames = decoder.decode(_packet(self._packets[-1] + ending)) + decoder.decode(None)
        except av.FFmpegError:
            return []  # the stream's own decoder reports that
        return [frame.to_ndarray(format="gray") for frame in frames]


def _packet(data: bytes) -> Any:
    packet = av.Packet(len(data))  # allocated with the padding that decoders read into
    packet.update(data)
    return packet
