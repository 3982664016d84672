"""`mirage protect`."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections import Counter
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import cv2

from mirage_sdk.cli import common
from mirage_sdk.cli.common import counted
from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.media.outcome import Outcome, Status

_MAX_WORKERS = 8  # each may hold a 200 MP photo
_STRETCHES_SHOWN = 5
_SUMMARY: dict[Status, str] = {
    "no_face": "not written (no face found; see --keep-faceless)",
    "written_without_face": "written with no face found",
    "exists": "done in an earlier run (see --overwrite)",
    "skipped": "skipped",
    "failed": "failed",
}


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "protect", run)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="files and folders, or one URL or camera:N")
    add("-o", "--output", help="a file for one input, else a folder; for live input also a URL")
    add("--key", help="selects the change (default: a fresh random key for each file)")
    common.add_protector_arguments(parser)
    add("--overwrite", action="store_true", help="replace existing outputs (never inputs)")
    add("--keep-faceless", action="store_true", help="also write files in which no face is found")
    add("--report", type=common.json_path, metavar="FILE.json", help="what became of each file")
    add("--preview", action="store_true", help="show a live input in a window")


def run(options: argparse.Namespace) -> int:
    """Change the faces in photos, videos, folders, a camera or a stream."""
    from mirage_sdk.media.video.source import is_live, is_url

    live = any(map(is_live, options.inputs))
    if options.preview and not live:
        raise InputError("--preview is for a camera or a stream.")
    if is_url(options.output or "") and not live:
        raise InputError("Only a camera or a stream can be sent to a URL. Name a file or folder.")
    if not options.output and not options.preview:
        raise InputError("Say where the result goes with -o OUTPUT.")
    outcomes: list[Outcome] = []
    try:
        (_protect_live if live else _protect_files)(options, outcomes)
    finally:
        if options.report and outcomes:
            ordered = sorted(outcomes, key=lambda outcome: outcome.input)
            common.write_json(options.report, {"files": [each.as_json() for each in ordered]})
    counts = Counter(outcome.status for outcome in outcomes)
    made = [each for each in outcomes if each.status in ("altered", "weak")]
    faces = [each.faces - each.weak_faces for each in made if each.faces > each.weak_faces]
    parts = [f"Altered {counted(sum(faces), 'face')} in {counted(len(faces), 'file')}"]
    if weak := [each.weak_faces for each in outcomes if each.weak_faces]:
        parts.append(
            f"{counted(sum(weak), 'face')} in {counted(len(weak), 'file')} only weakly protected"
        )
    parts += [f"{counts[status]} {words}" for status, words in _SUMMARY.items() if counts[status]]
    print("; ".join(parts) + ".")
    problems = (
        each.status == "no_face" or (each.error and each.status != "skipped") for each in outcomes
    )
    return int(any(problems))


def _protect_files(options: argparse.Namespace, outcomes: list[Outcome]) -> None:
    from PIL import Image
    from tqdm import tqdm

    from mirage_sdk.media.batch import Batch
    from mirage_sdk.media.photo.reader import FORMATS
    from mirage_sdk.media.plan import Job, plan

    planned = plan([Path(name) for name in options.inputs], options.output, options.overwrite)
    jobs = [each for each in planned if isinstance(each, Job)]
    outcomes += [each for each in planned if isinstance(each, Outcome)]
    if not jobs and all(each.status == "skipped" for each in outcomes):
        raise InputError(f"No photos or videos were found in {', '.join(options.inputs)}.")
    for outcome in outcomes:
        _announce(outcome)
    workers = max(min(len(jobs), os.cpu_count() or 1, _MAX_WORKERS), 1)
    # A video's codecs keep the other cores busy, and a lone photo has them to itself.
    threads = 0 if len(jobs) == 1 and jobs[0].source.suffix.lower() in FORMATS else 1
    cv2.setNumThreads(threads or -1)  # its idle workers spin, which takes time from the codecs
    with (
        warnings.catch_warnings(),
        common.make_protector(options, "thorough", key=options.key, threads=threads) as protector,
        tqdm(total=len(jobs), unit="file", disable=None, leave=False) as files,
        tqdm(unit="frame", disable=None, leave=False, delay=1) as frames,
    ):
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we state our own limit
        batch = Batch(
            protector,
            fresh_keys=options.key is None,
            keep_faceless=options.keep_faceless,
            overwrite=options.overwrite,
            on_frame=lambda _: frames.update(),
        )
        with closing(batch.run(jobs, workers)) as results:
            for outcome in results:
                outcomes.append(outcome)
                _announce(outcome)
                files.update()


def _protect_live(options: argparse.Namespace, outcomes: list[Outcome]) -> None:
    import av

    from mirage_sdk.media.batch import describe
    from mirage_sdk.media.live.preview import Preview
    from mirage_sdk.media.results import remove_stale, result_file
    from mirage_sdk.media.video.protect import protect_video
    from mirage_sdk.media.video.source import is_url, open_live, without_secrets

    if len(options.inputs) > 1:
        raise InputError("A camera or a stream must be the only input.")
    target = options.output
    if target is not None and not is_url(target):
        target = Path(target)
        if target.is_dir() or (target.exists() and not options.overwrite):
            raise InputError(f"{target} exists. Name a new video file, or pass --overwrite.")
    outcome, stop = Outcome(without_secrets(options.inputs[0])), threading.Event()
    with ExitStack() as stack:
        protector = stack.enter_context(common.make_protector(options, "realtime", key=options.key))
        show = stack.enter_context(closing(Preview(stop))).show if options.preview else id
        try:
            source = open_live(options.inputs[0])
            if not (source.live or options.effort):  # a file on a server
                protector = protector.with_effort("thorough")
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
            print("Running. Ctrl-C stops.", file=sys.stderr, flush=True)
            is_file = isinstance(target, Path)
            with result_file(target, outcome) if is_file else nullcontext(target) as destination:
                protect_video(protector, source, outcome, destination, stop, show)
                name = str(target) if is_file else without_secrets(target or "preview")
                outcome.settle(name, options.keep_faceless or source.live or not is_file)
            if is_file and options.overwrite and outcome.output is None:
                remove_stale(target, outcome)
        except (MirageError, OSError, av.FFmpegError) as error:
            outcome = Outcome(
                outcome.input, status="failed", error=without_secrets(describe(error))
            )
    outcomes.append(outcome)
    _announce(outcome)


def _announce(outcome: Outcome) -> None:
    """Say whatever the user should know about one file beyond the summary."""
    from tqdm import tqdm

    notes = [f"{outcome.status}: {outcome.error}"] if outcome.error else []
    if outcome.status == "no_face":
        notes.append("no face found, so nothing was written")
    elif outcome.frames_without_face:
        stretches = [f"{start:g}-{end:g} s" for start, end in outcome.stretches_without_face]
        stretches[_STRETCHES_SHOWN:] = ["..."] * (len(stretches) > _STRETCHES_SHOWN)
        notes.append(
            f"no face found in {outcome.frames_without_face} of {counted(outcome.frames, 'frame')}"
            + (f" ({', '.join(stretches)})" if stretches else "")
        )
    if outcome.weak_faces:
        where = f" in {outcome.frames_with_weak_face} of {counted(outcome.frames, 'frame')}"
        notes.append(
            f"weak: the built-in guide still finds {counted(outcome.weak_faces, 'face')} too like "
            f"the original{where if outcome.frames > 1 else ''}"
        )
    if outcome.frames_with_lost_face:
        lost = counted(outcome.frames_with_lost_face, "frame")
        notes.append(f"a face was lost in {lost}, where only its expected place was changed")
    if outcome.dropped_frames:
        notes.append(f"dropped {counted(outcome.dropped_frames, 'frame')} to keep up")
    if outcome.dropped_streams and outcome.output:
        notes.append(f"left out: {', '.join(outcome.dropped_streams)}")
    notes += outcome.notes
    if notes:
        tqdm.write(common.printable(f"{outcome.input}: {'; '.join(notes)}"), sys.stderr)
