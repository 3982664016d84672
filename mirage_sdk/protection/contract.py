"""What it takes to change faces, whichever kind of model does it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

from mirage_sdk.arrays import Array
from mirage_sdk.errors import ModelError
from mirage_sdk.imaging.pictures import Picture

Effort = Literal["realtime", "thorough"]


class Subject(NamedTuple):
    """A face to change. In a stream, `memory` is from its last `Verdict`."""

    picture: Picture
    placement: Array
    memory: Any = None


class Settings(NamedTuple):
    """`z` is the key's pseudo-identity: 128 float32 signs."""

    z: Array
    strength: float
    effort: Effort


class Verdict(NamedTuple):
    """What became of a subject. A model without a guide has no opinion."""

    cosine: float | None = None
    weak: bool = False
    memory: Any = None


class Changer(Protocol):
    """Safe to call from several threads."""

    def protect(self, subjects: Sequence[Subject], settings: Settings) -> list[Verdict]:
        """Change one or more subjects in place. After an error, their pictures are as they were."""
        ...


def check_visible(largest_levels: float) -> None:
    """Raise if a change of at most this many 8-bit levels would be rounded away."""
    if largest_levels < 1:
        raise ModelError(
            "The change is under one grey level, so the face would stay as it is. "
            "Raise strength, or use another model."
        )
