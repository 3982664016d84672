"""Protects a video file or a live source."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import av

from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.files import atomic_output
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.video.frames import FrameShaper
from mirage_sdk.media.video.read_ahead import ReadAhead
from mirage_sdk.media.video.sink import CONTAINERS, VideoSink, container_for_url
from mirage_sdk.media.video.source import Source, without_secrets
from mirage_sdk.protector import Protector


class _NothingToKeepError(Exception):
    """Leaves `atomic_output` without writing."""


def protect_video(
    protector: Protector,
    source: Source,
    outcome: Outcome,
    target: Path | str | None,
    keep_faceless: bool,
    stop: threading.Event,
    on_frame: Callable[[av.VideoFrame], object],
) -> Outcome:
    """Write to a file, a URL (a string) or nowhere, and pass each protected frame to `on_frame`.

    A live source cannot be read again, so its recording is kept whatever ends it.
    """
    outcome.dropped_streams = source.dropped_streams
    reader = ReadAhead(source, stop)
    try:
        with ExitStack() as stack:
            sink = _open_sink(target, source, stack)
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
            outcome.dropped_frames = reader.dropped_frames
            name = str(target) if isinstance(target, Path) else without_secrets(target or "preview")
            if not outcome.settle(
                name, keep_faceless or source.live or not isinstance(target, Path)
            ):
                raise _NothingToKeepError
    except _NothingToKeepError:
        pass
    return outcome


def _open_sink(target: Path | str | None, source: Source, stack: ExitStack) -> VideoSink | None:
    if target is None:
        return None
    if isinstance(target, str):
        return stack.enter_context(closing(VideoSink(target, container_for_url(target), source)))
    if (container := CONTAINERS.get(target.suffix.lower() or ".mkv")) is None:
        raise InputError(f"it is a video, so the output needs one of {' '.join(CONTAINERS)}")
    partial = stack.enter_context(atomic_output(target))
    return stack.enter_context(closing(VideoSink(str(partial.absolute()), container, source)))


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
    with closing(reader.items()) as items:
        for index, item in items:
            if index in source.video:
                if index not in shapers:
                    shapers[index] = FrameShaper(item)
                    if sink is not None:
                        sink.configure(index, shapers[index])
                start = item.time
                end = start + float(
                    (item.duration or 0) * item.time_base or 1 / source.video[index].rate
                )
                item = shapers[index].shape(item)
                faces = streams[index].protect_picture(shapers[index].picture(item))
                outcome.count_frame(faces, start, end, index)
                on_frame(item)
            if sink is not None:
                sink.write(index, item)
