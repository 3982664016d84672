"""Runs jobs on several threads. One bad file does not stop the rest."""

import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

import av
from PIL import UnidentifiedImageError

from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.photo.protect import protect_photo
from mirage_sdk.media.photo.reader import open_photo
from mirage_sdk.media.plan import Job, plan
from mirage_sdk.media.video.protect import protect_video
from mirage_sdk.media.video.source import open_file
from mirage_sdk.protector import Protector


@dataclass
class Batch:
    """With `fresh_keys`, each file gets a key of its own."""

    protector: Protector
    fresh_keys: bool
    keep_faceless: bool
    on_frame: Callable[[av.VideoFrame], object]
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, jobs: Sequence[Job], workers: int) -> Generator[Outcome, None, None]:
        """Yield outcomes as they come. Closing the generator abandons the unfinished files."""
        pool = ThreadPoolExecutor(workers)
        try:
            for future in as_completed([pool.submit(self._attempt, job) for job in jobs]):
                yield future.result()
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)

    def _attempt(self, job: Job) -> Outcome:
        try:
            return self._protect(job)
        except Exception as error:  # decoders raise all kinds for a damaged file
            return Outcome(str(job.source), status="failed", error=describe(error))

    def _protect(self, job: Job) -> Outcome:
        protector = self.protector.with_key() if self.fresh_keys else self.protector
        if not job.source.stat().st_size:
            raise InputError("it is empty")
        try:
            open_photo(job.source).close()
        except UnidentifiedImageError:
            pass
        else:
            return protect_photo(protector, *job, self.keep_faceless)
        try:
            source = open_file(job.source)
        except av.FFmpegError as error:
            raise InputError(
                "it is not a photo or video that can be read, or is cut short"
            ) from error
        outcome = Outcome(str(job.source))
        return protect_video(
            protector, source, outcome, job.target, self.keep_faceless, self._stop, self.on_frame
        )


def protect_file(
    protector: Protector, source: str | os.PathLike[str], folder: str | os.PathLike[str]
) -> Outcome:
    """What `mirage protect SOURCE -o FOLDER/` does for one file, with the protector's own key."""
    if Path(source).is_dir():
        raise InputError(f"{source} is a folder. Pass its files one at a time.")
    (job,) = plan([Path(source)], f"{Path(folder)}{os.sep}", overwrite=False)
    batch = Batch(protector, fresh_keys=False, keep_faceless=False, on_frame=id)
    return batch._attempt(job) if isinstance(job, Job) else job


def describe(error: Exception) -> str:
    """An error as one line."""
    text = getattr(error, "strerror", None) or str(error)
    known = isinstance(error, MirageError | OSError | av.FFmpegError)
    return " ".join((text if known else f"{type(error).__name__}: {text}").split())
