"""What became of one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face

MAX_PIXELS = 260_000_000  # above the 200 MP of the largest phone sensors
Status = Literal["altered", "no_face", "written_without_face", "exists", "skipped", "failed"]


@dataclass
class Outcome:
    """One entry of the report. For a clip, `faces` is the most in any one frame."""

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
    _open_stretches: dict[int, list[float]] = field(default_factory=dict)  # by video stream

    def count_frame(
        self, faces: Sequence[Face], start: float | None = None, end: float = 0, stream: int = 0
    ) -> None:
        """Record a frame, with its times if it belongs to a clip."""
        seen = sum(face.score > 0 for face in faces)  # the rest are a tracker's guesses
        self.frames += 1
        self.faces = max(self.faces, seen)
        self.frames_without_face += not seen
        if seen:
            self._open_stretches.pop(stream, None)
        elif start is not None:
            if stream not in self._open_stretches:
                self._open_stretches[stream] = [round(start, 3), 0]
                self.stretches_without_face.append(self._open_stretches[stream])
            self._open_stretches[stream][1] = round(end, 3)

    def as_json(self) -> dict[str, object]:
        """The public fields."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def settle(self, output: str, keep_faceless: bool) -> bool:
        """Set the status once every frame is counted. Returns whether to keep the output."""
        if self.faces or keep_faceless:
            self.output, self.status = output, "altered" if self.faces else "written_without_face"
        return self.output is not None


def check_pixel_count(pixels: int) -> None:
    """Refuse what would exhaust memory, before it is decoded."""
    if pixels > MAX_PIXELS:
        raise InputError(
            f"it has {pixels // 10**6} megapixels and the limit is {MAX_PIXELS // 10**6}; "
            "scale it down first"
        )
