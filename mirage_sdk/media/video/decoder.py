"""Decodes one video stream. A damaged frame may hide a face from the detector but not from
people, so none goes on: a live source loses it, and a file is refused."""

import itertools
import struct
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av

from mirage_sdk.errors import InputError
from mirage_sdk.media.video.tracks import (
    MAX_FRAME_PIXELS,
    Item,
    Source,
    check_frame_size,
    fraction,
    shown_pixels,
)
from mirage_sdk.media.video.unfinished_hevc import LastGroup

UNFINISHED = "its last frame is unfinished and was left out"
_TAIL = 2  # packets that an unfinished frame can take up, one for each field
WITHOUT_PLAYING_TIMES = ("asf", "avi")  # they time frames in the order in which they are stored
_WITHOUT_FRAME_LENGTHS = ("hevc", "mpeg", "mpegts")
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own ignore the alpha plane


class VideoDecoder:
    """Gives whole frames in playing order, timed in the track's ticks if they have times."""

    def __init__(self, stream: av.VideoStream, source: Source) -> None:
        self._source, self._index = source, stream.index
        self._format = stream.container.format.name
        self._tick, self._time_base = (
            fraction(stream.time_base),
            source.video[stream.index].time_base,
        )
        self._untimed = bool(stream.container.format.flags & av.format.Flags.no_timestamps.value)
        self._decoder = _open_decoder(stream)
        self._aspect = fraction(stream.sample_aspect_ratio) or Fraction(1)
        # A ratio in the container overrides the codec's, which may change at any key frame.
        self._codec_aspect = fraction(stream.codec_context.sample_aspect_ratio)
        is_blind = self._decoder.name == "hevc" and self._format in _WITHOUT_FRAME_LENGTHS
        self._group = LastGroup(self._decoder.extradata) if is_blind and not source.live else None
        # A container may hide the frame's edges. PyAV tells from version 19 on.
        crop = getattr(stream.codec_context, "coded_side_data", {}).get("frame_cropping")
        self._crop = crop and struct.unpack_from("<4I", crop)
        self._held: deque[Any] = deque()
        self._stored_times: deque[int | None] = deque()
        self._numbers = itertools.count()
        self._started, self._seconds = False, 0.0

    def push(self, packet: Any) -> Iterator[Item]:
        """The frames that are ready. A file's last packets wait for `end_recording`."""
        if self._untimed or self._format in WITHOUT_PLAYING_TIMES:
            packet.pts = next(self._numbers)  # only to know its frame by
        self._held.append(packet)
        if self._group:
            self._group.add(packet)
        if len(self._held) <= (0 if self._source.live else _TAIL):
            return
        packet = self._held.popleft()
        frames, failed = self._decode(packet)
        whole = [item for _, item in frames if not item.data.is_corrupt]
        # A transport stream counts its packets, and the count also breaks where two are joined.
        lost = packet.is_corrupt and self._format == "mpegts"
        lost = lost and not any(each.is_keyframe for each in self._held)
        if self._started and (failed or lost or len(whole) < len(frames)):
            self._refuse()
        yield from whole

    def end_recording(self, cut: bool) -> Iterator[Item]:
        """The remaining frames, less an unfinished last one. With `cut`, the file ends here."""
        tail, frames = [*self._held], []
        self._held.clear()
        order = [packet.pts for packet in tail]
        is_short = cut and any(packet.is_corrupt for packet in tail)
        whole_packets = len(tail) - bool(is_short or (self._group and self._group.is_unfinished()))
        for position, packet in enumerate([*tail[:whole_packets], None]):
            decoded, failed = self._decode(packet)
            frames += decoded
            if failed:
                whole_packets = min(whole_packets, position)
        for name, item in frames:
            if item.data.is_corrupt and name not in order:
                self._refuse()
            elif item.data.is_corrupt:
                whole_packets = min(whole_packets, len(order) - 1 - order[::-1].index(name))
        if whole_packets < len(tail):
            self._source.note(UNFINISHED)
        self._decoder.flush_buffers()
        self._stored_times.clear()
        self._started = False
        unfinished = set(order[whole_packets:]) - {None}
        yield from (i for name, i in frames if name not in unfinished and not i.data.is_corrupt)

    def _refuse(self) -> None:
        if not self._source.live:
            raise InputError(
                f"it is damaged or cut short near {self._seconds:.1f} s; re-encode it first"
            )

    def _decode(self, packet: Any) -> tuple[list[tuple[int | None, Item]], bool]:
        """Frames with the `pts` of the packets that they came from, and whether decoding failed."""
        if packet is not None:
            self._started |= packet.is_keyframe
            if not self._started and not self._source.live:
                self._source.note("it starts between key frames, where nothing can be shown")
            if self._format in WITHOUT_PLAYING_TIMES:
                self._stored_times.append(packet.dts)
        try:
            frames, failed = self._decoder.decode(packet), False
        except (av.FFmpegError, ValueError):
            frames, failed = [], True
        named = [(frame.pts, self._item(frame)) for frame in frames]
        self._started |= any(not frame.is_corrupt for frame in frames)
        while len(self._stored_times) > self._decoder.reorder_depth:  # those gave no frame
            self._stored_times.popleft()
        return named, failed

    def _item(self, frame: av.VideoFrame) -> Item:
        if self._crop:
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self._crop
            frame.apply_cropping(unaligned=True)
        aspect = fraction(self._decoder.sample_aspect_ratio)
        if frame.key_frame and aspect != self._codec_aspect:
            self._codec_aspect, self._aspect = aspect, aspect or Fraction(1)
        check_frame_size(shown_pixels(frame.width, frame.height, self._aspect))
        time = None if self._untimed else frame.pts
        if self._format in WITHOUT_PLAYING_TIMES:
            time = self._stored_times.popleft() if self._stored_times else None
        ticks = self._tick / self._time_base
        frame.pts = None if time is None else round(time * ticks)
        frame.duration, frame.time_base = round((frame.duration or 0) * ticks), self._time_base
        step = float(frame.duration * self._time_base)
        self._seconds = self._seconds + step if time is None else float(time * self._tick)
        return Item(self._index, frame, self._aspect)


def _open_decoder(stream: av.VideoStream) -> Any:
    decoder: Any = stream.codec_context
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
        decoder = av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
    # Frame threads hold many frames and report damage late, and H.264's slice threads not at all.
    decoder.thread_type = "NONE" if decoder.name == "h264" else "SLICE"
    decoder.options = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}  # frames may grow midway
    if decoder.name in ("hevc", "mjpeg"):  # these say nothing of damage unless asked
        decoder.options["err_detect"] = "explode"
    return decoder
