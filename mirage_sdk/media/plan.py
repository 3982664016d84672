"""Decides where each input goes, so that no input and no other output is written over."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mirage_sdk.errors import InputError
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.photo.reader import FORMATS
from mirage_sdk.media.results import RECORDS
from mirage_sdk.media.video.formats import CONTAINERS, READ_ONLY_SUFFIXES

_WRITTEN_SUFFIXES = FORMATS.keys() | CONTAINERS.keys() | {""}
_MEDIA_SUFFIXES = FORMATS.keys() | CONTAINERS.keys() | READ_ONLY_SUFFIXES
_MARKER = ".mirage-output"


class Job(NamedTuple):
    """A file to protect, and where its result belongs."""

    source: Path
    target: Path


def plan(inputs: Sequence[Path], output: str, overwrite: bool) -> list[Job | Outcome]:
    """A job for each file to protect, and an outcome for each file that cannot be."""
    folder = Path(output)
    names_file = folder.suffix and not folder.is_dir() and not output.endswith(("/", os.sep))
    if len(inputs) == 1 and not inputs[0].is_dir() and names_file:
        if folder.exists() and not overwrite and _identity(folder) != _identity(inputs[0]):
            raise InputError(f"{folder} exists. Choose another output, or pass --overwrite.")
        found: list[Job | Outcome] = [Job(inputs[0], folder)]
    elif folder.is_file() or (names_file and folder.suffix.lower() in _MEDIA_SUFFIXES):
        raise InputError(
            f"The output must be a folder for these inputs, and {folder} names a file."
        )
    else:
        found = []
        for path in inputs:
            if path.is_dir():
                _claim_if_inside(folder, path)
                found += _walk(path, folder / path.resolve().name if inputs[1:] else folder, folder)
            else:
                found.append(Job(path, _writable(folder / path.name)))
    originals = {_identity(job.source) for job in found if isinstance(job, Job)} - {None}
    claimed: dict[str, Path] = {}
    return [
        _settled(job, originals, claimed) or job if isinstance(job, Job) else job for job in found
    ]


def may_be_photo(path: Path) -> bool:
    """RAW files and Motion JPEG would open as photos too, and give only a preview or one frame."""
    return path.suffix.lower() in _WRITTEN_SUFFIXES


def _writable(target: Path) -> Path:
    """The suffix is added, not replaced, so that `a.h264` and `a.mp4` keep outputs of their own."""
    return target if target.suffix.lower() in _WRITTEN_SUFFIXES else Path(f"{target}.mp4")


def _claim_if_inside(output: Path, root: Path) -> None:
    """An output folder inside an input is not walked, so it must be known to hold no originals."""
    if root.resolve() not in output.resolve().parents or (output / _MARKER).exists():
        return
    if output.is_dir() and any(output.iterdir()):
        raise InputError(f"{output} holds some of the inputs. Choose a new or empty output folder.")
    output.mkdir(parents=True, exist_ok=True)
    (output / _MARKER).touch()


def _walk(root: Path, mirror: Path, output: Path) -> Iterator[Job | Outcome]:
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(root, onerror=unreadable.append):
        folders[:] = sorted(
            name
            for name in folders
            if name != RECORDS and (_identity(Path(parent, name)) != _identity(output))
        )
        for path in (Path(parent, name) for name in folders):
            if path.is_symlink():
                yield Outcome(str(path), status="skipped", error="it is a link to a folder")
        for path in (Path(parent, name) for name in sorted(names)):
            # "._" files are macOS's resource forks, and ".mirage-" ones our own unfinished output.
            if path.suffix.lower() in _MEDIA_SUFFIXES and not path.name.startswith(
                ("._", ".mirage-")
            ):
                yield Job(path, _writable(mirror / path.relative_to(root)))
            else:
                yield Outcome(
                    str(path), status="skipped", error="it is not named as a photo or video"
                )
    for error in unreadable:
        yield Outcome(str(error.filename), status="failed", error=error.strerror)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _settled(
    job: Job, originals: set[tuple[int, int] | None], claimed: dict[str, Path]
) -> Outcome | None:
    # Many disks take names that differ only in case or accents' encoding for one file.
    name = unicodedata.normalize("NFC", os.path.realpath(job.target)).casefold()
    if not job.source.is_file():
        problem = "there is no such file"
    elif _identity(job.target) in originals:
        problem = f"its output {job.target} is an input; choose another output"
    elif name in claimed:
        problem = f"its output {job.target} is taken by {claimed[name]}; protect it separately"
    else:
        claimed[name] = job.source
        return None
    return Outcome(str(job.source), status="failed", error=problem)
