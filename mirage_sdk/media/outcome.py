"""What became of one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from mirage_sdk.faces import Face

Status = Literal[
    "altered", "weak", "no_face", "written_without_face", "exists", "skipped", "failed"
]
_COSINE_DIGITS = 3


@dataclass
class Outcome:
    """One entry of the report. For a clip, `faces` and `weak_faces` are the most in one frame."""

    input: str
    output: str | None = None
    status: Status = "no_face"
    faces: int = 0
    boxes: list[list[int]] = field(default_factory=list)  # of still photos
    frames: int = 0
    frames_without_face: int = 0
    stretches_without_face: list[list[float]] = field(default_factory=list)  # start and end, in s
    dropped_frames: int = 0
    dropped_streams: list[str] = field(default_factory=list)
    error: str | None = None
    weak_faces: int = 0
    frames_with_weak_face: int = 0
    frames_with_lost_face: int = 0
    cosines: list[float | None] = field(default_factory=list)  # one for each of `boxes`
    highest_cosine: float | None = None
    notes: list[str] = field(default_factory=list)
    _open_stretches: dict[int, list[float]] = field(default_factory=dict)  # by video stream

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = vars(Outcome("")) | state  # a pickle from 0.4.0 has fewer fields

    def count_page(self, faces: Sequence[Face]) -> None:
        """Record a still picture."""
        self._count(faces)
        self.faces += len(faces)
        self.weak_faces += sum(face.weak for face in faces)
        self.boxes += [[round(edge) for edge in face.box] for face in faces]
        self.cosines += [_cosine_of(face) for face in faces]

    def count_frame(self, faces: Sequence[Face], start: float, end: float, stream: int = 0) -> None:
        """Record a frame of a clip, with its times in seconds."""
        seen = [face for face in faces if face.score > 0]  # the rest are a tracker's guesses
        self._count(seen)
        self.frames_with_lost_face += len(seen) < len(faces)
        self.faces = max(self.faces, len(seen))
        self.weak_faces = max(self.weak_faces, sum(face.weak for face in seen))
        if seen:
            self._open_stretches.pop(stream, None)
            return
        if stream not in self._open_stretches:
            self._open_stretches[stream] = [round(start, 3), 0]
            self.stretches_without_face.append(self._open_stretches[stream])
        self._open_stretches[stream][1] = round(end, 3)

    def _count(self, faces: Sequence[Face]) -> None:
        self.frames += 1
        self.frames_without_face += not faces
        self.frames_with_weak_face += any(face.weak for face in faces)
        cosines = [self.highest_cosine, *map(_cosine_of, faces)]
        self.highest_cosine = max((each for each in cosines if each is not None), default=None)

    def as_json(self) -> dict[str, Any]:
        """The public fields."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def settle(self, output: str, keep_faceless: bool) -> bool:
        """Set the status once every frame is counted. Returns whether to keep the output."""
        if self.faces:
            self.output, self.status = output, "weak" if self.weak_faces else "altered"
        elif keep_faceless:
            self.output, self.status = output, "written_without_face"
        return self.output is not None


def _cosine_of(face: Face) -> float | None:
    return None if face.cosine is None else round(float(face.cosine), _COSINE_DIGITS)
