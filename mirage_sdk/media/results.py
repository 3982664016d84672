"""Puts a result in place, and remembers which input it was made from.

The record is a small file in a hidden folder beside the result. It holds the digests of both files
and what was found, and no key, name or path.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mirage_sdk.files import atomic_output
from mirage_sdk.media.outcome import Outcome

RECORDS = ".mirage-records"
_NOT_FINDINGS = ("input", "output", "status", "error")
_BLOCK = 2**20


class _NothingToKeepError(Exception):
    """Leaves `atomic_output` without writing."""


@contextmanager
def result_file(target: Path, outcome: Outcome) -> Iterator[Path]:
    """Yield a hidden path, which becomes `target` if the block settles `outcome` with an output."""
    with suppress(_NothingToKeepError), atomic_output(target) as partial:
        yield partial
        if outcome.output is None:
            raise _NothingToKeepError


def digest_of(path: Path) -> str:
    """The SHA-256 of a file."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _record_of(target: Path) -> Path:
    name = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:32]
    return target.parent / RECORDS / f"{name}.json"


def remember(target: Path, input_digest: str, output_digest: str, outcome: Outcome) -> None:
    """Record a result that is about to get the name `target`."""
    findings = {k: v for k, v in outcome.as_json().items() if k not in _NOT_FINDINGS}
    record = {"input": input_digest, "output": output_digest, "findings": findings}
    with atomic_output(_record_of(target)) as partial:
        partial.write_text(json.dumps(record))


def recall(source: Path, target: Path) -> Outcome | None:
    """What was found when `target` was made, if it was made from `source` and is unchanged."""
    try:
        record = json.loads(_record_of(target).read_text())
        outcome = Outcome(str(source), str(target), "exists", **record["findings"])
        same = record["input"] == digest_of(source) and record["output"] == digest_of(target)
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return None
    return outcome if same else None


def remove_stale(target: Path, outcome: Outcome) -> None:
    """Remove a file that was to be overwritten, so that it cannot pass for this input's result."""
    if target.is_file():
        target.unlink()
        _record_of(target).unlink(missing_ok=True)
        outcome.notes.append(f"the earlier {target} was removed")
