"""Runs jobs on several threads. One bad file does not stop the rest."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import av
from PIL import UnidentifiedImageError

from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.photo.protect import protect_photo
from mirage_sdk.media.plan import Job, may_be_photo, plan
from mirage_sdk.media.results import digest_of, recall, remember, remove_stale, result_file
from mirage_sdk.media.video.protect import protect_video
from mirage_sdk.media.video.source import open_file
from mirage_sdk.protection.contract import Effort
from mirage_sdk.protector import Protector


@dataclass
class Batch:
    """With `fresh_keys`, each file gets a key of its own."""

    protector: Protector
    fresh_keys: bool = False
    keep_faceless: bool = False
    overwrite: bool = False
    on_frame: Callable[[av.VideoFrame], object] = id
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, jobs: Sequence[Job], workers: int) -> Generator[Outcome, None, None]:
        """Yield outcomes as they come. Closing the generator abandons the unfinished files."""
        pool = ThreadPoolExecutor(workers)
        try:
            for future in as_completed([pool.submit(self.attempt, job) for job in jobs]):
                yield future.result()
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)

    def attempt(self, job: Job) -> Outcome:
        """Do one job. A failure is an outcome too."""
        try:
            return self._earlier_result(job) or self._new_result(job)
        except Exception as error:  # decoders raise all kinds for a damaged file
            return Outcome(str(job.source), status="failed", error=describe(error))

    def _earlier_result(self, job: Job) -> Outcome | None:
        if self.overwrite or not job.target.exists():
            return None
        if (outcome := recall(*job)) is None:
            raise _taken(job)
        return outcome

    def _new_result(self, job: Job) -> Outcome:
        if not job.source.stat().st_size:
            raise InputError("it is empty")
        outcome, input_digest = Outcome(str(job.source)), digest_of(job.source)
        with result_file(job.target, outcome) as partial:
            self._protect(job.source, partial, outcome)
            if outcome.settle(str(job.target), self.keep_faceless):
                if not self.overwrite and job.target.exists():  # another process was quicker
                    raise _taken(job)
                remember(job.target, input_digest, digest_of(partial), outcome)
        if outcome.output is None and self.overwrite:
            remove_stale(job.target, outcome)
        return outcome

    def _protect(self, path: Path, target: Path, outcome: Outcome) -> None:
        protector = self.protector.with_key() if self.fresh_keys else self.protector
        if may_be_photo(path):
            with suppress(UnidentifiedImageError):
                return protect_photo(protector, path, outcome, target, self.keep_faceless)
        try:
            source = open_file(path)
        except av.FFmpegError as error:
            raise InputError(
                "it is not a photo or video that can be read, or is cut short"
            ) from error
        return protect_video(protector, source, outcome, target, self._stop, self.on_frame)


def _taken(job: Job) -> InputError:
    return InputError(
        f"its output {job.target} exists and is not known to be made from it; "
        "choose another output, remove that file, or pass --overwrite"
    )


def protect_file(
    protector: Protector,
    source: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    effort: Effort = "thorough",
) -> Outcome:
    """What `mirage protect SOURCE -o FOLDER/` does for one file, with the protector's own key.

    `effort` replaces the protector's. A bad file raises nothing: see the outcome's `status`.
    """
    batch = Batch(protector.with_effort(effort))
    if Path(source).is_dir():
        raise InputError(f"{source} is a folder. Pass its files one at a time.")
    (job,) = plan([Path(source)], f"{Path(folder)}{os.sep}", overwrite=False)
    return batch.attempt(job) if isinstance(job, Job) else job


def describe(error: Exception) -> str:
    """An error as one line."""
    text = getattr(error, "strerror", None) or str(error)
    known = isinstance(error, MirageError | OSError | av.FFmpegError)
    return " ".join((text if known else f"{type(error).__name__}: {text}").split())
