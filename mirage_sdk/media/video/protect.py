"""Protects a video file or a live source."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import av

from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.video.formats import container_for_suffix, container_for_url
from mirage_sdk.media.video.frames import FrameShaper
from mirage_sdk.media.video.read_ahead import ReadAhead
from mirage_sdk.media.video.sink import VideoSink
from mirage_sdk.media.video.source import without_secrets
from mirage_sdk.media.video.tracks import Source, fraction
from mirage_sdk.protector import Protector


def protect_video(
    protector: Protector,
    source: Source,
    outcome: Outcome,
    target: Path | str | None,
    stop: threading.Event,
    on_frame: Callable[[av.VideoFrame], object],
) -> None:
    """Write to a file, a URL (a string) or nowhere, and pass each protected frame to `on_frame`.

    A live source cannot be read again, so its recording is finished whatever ends it.
    """
    outcome.dropped_streams, outcome.notes = source.dropped_streams, source.notes
    with ExitStack() as stack:
        reader = stack.enter_context(closing(ReadAhead(source, stop)))
        sink = None if target is None else stack.enter_context(closing(_open_sink(target, source)))
        try:
            _pump(protector, source, reader, sink, outcome, on_frame)
        except (MirageError, av.FFmpegError) as error:
            if not (source.live and outcome.frames):
                raise
            outcome.error = without_secrets(f"it ended early: {error}")
        if stop.is_set() and not source.live:
            raise InputError("it was interrupted")
        if sink is not None:
            sink.finish()
            for encoder in sink.converted.values():
                source.note(f"its sound was converted with the {encoder} encoder")
        outcome.dropped_frames = reader.dropped_frames


def _open_sink(target: Path | str, source: Source) -> VideoSink:
    if isinstance(target, str):
        return VideoSink(target, container_for_url(target), source)
    return VideoSink(str(target.absolute()), container_for_suffix(target.suffix), source)


def _pump(
    protector: Protector,
    source: Source,
    reader: ReadAhead,
    sink: VideoSink | None,
    outcome: Outcome,
    on_frame: Callable[[av.VideoFrame], object],
) -> None:
    shapers: dict[int, FrameShaper] = {}
    streams = {index: protector.stream() for index in source.video}
    with closing(reader.items(sink.converted if sink else ())) as items:
        for item in items:
            index = item.stream
            if index not in source.video:
                if sink is not None:
                    sink.write_sound(item)
                continue
            if index not in shapers:
                shapers[index] = FrameShaper(item.data, sink.container if sink else None)
            frame, layout = shapers[index].shape(item)
            faces = streams[index].protect_picture(shapers[index].picture(frame, layout))
            start = frame.time or 0
            outcome.count_frame(
                faces, start, start + float(frame.duration * fraction(frame.time_base)), index
            )
            on_frame(frame)
            if sink is not None:
                sink.write_frame(index, frame, layout, shapers[index])
    if any(shaper.flattened for shaper in shapers.values()):
        outcome.dropped_streams.append("transparency")
