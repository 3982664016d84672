"""A found face, and what it takes to be a face detector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.geometry import turned_back


@dataclass(frozen=True, eq=False)
class Face:
    """A face, in the pixels of its frame.

    `box` is (x1, y1, x2, y2). `landmarks` is 5x2 (x, y): the eyes, the nose tip and the mouth's
    corners, each pair from left to right as the upright face appears in the picture.

    A face that a Protector has changed also has `cosine`, from -1 to 1: how like the original the
    built-in guide still finds it. It is `weak` if that is too high. Both are the guide's opinion.
    """

    box: tuple[float, float, float, float]
    landmarks: Array
    score: float = 1.0
    cosine: float | None = None
    weak: bool = False

    def __post_init__(self) -> None:
        landmarks = np.array(self.landmarks, dtype=np.float64)
        if landmarks.shape != (5, 2) or not np.isfinite(landmarks).all():
            raise InputError(
                "A face needs five finite (x, y) landmarks (eyes, nose tip, mouth corners); "
                f"got {landmarks.tolist()}."
            )
        box = tuple(float(edge) for edge in self.box)
        if len(box) != 4 or not (box[0] < box[2] and box[1] < box[3]):
            raise InputError(f"A face's box is (x1, y1, x2, y2), x1 < x2 and y1 < y2; got {box}.")
        object.__setattr__(self, "landmarks", landmarks)
        object.__setattr__(self, "box", box)

    @property
    def centre(self) -> tuple[float, float]:
        """The middle of the box."""
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @property
    def size(self) -> float:
        """The box's longer side."""
        return max(self.box[2] - self.box[0], self.box[3] - self.box[1])

    def turned_back(self, turns: int, shape: tuple[int, ...]) -> "Face":
        """This face of `np.rot90(frame, turns)`, which has `shape`, as a face of the frame."""
        corners = np.sort(turned_back(np.reshape(self.box, (2, 2)), turns, shape), axis=0)
        return Face(tuple(corners.ravel()), turned_back(self.landmarks, turns, shape), self.score)


class FaceDetector(Protocol):
    """Anything that `Protector(detector=...)` accepts.

    One with the attribute `reads_grey = True` is given HxW uint8 grey frames instead.
    """

    def detect(self, frame: Array, min_face: int) -> Sequence[Face]:
        """Every face of `min_face` px or more in an HxWx3 uint8 BGR frame."""
        ...


def checked_faces(faces: Iterable[Face]) -> list[Face]:
    """A caller's or a detector's faces, as a list."""
    listed = list(faces) if isinstance(faces, Iterable) else None
    if listed is None or not all(isinstance(face, Face) for face in listed):
        raise InputError(
            "Faces must be a list of mirage_sdk.Face(box, landmarks), or an empty list."
        )
    return listed


def overlaps(boxes: Array, others: Array) -> Array:
    """Intersection over union, NxM, of boxes given as rows of (x1, y1, x2, y2)."""
    low = np.maximum(boxes[:, None, :2], others[None, :, :2])
    high = np.minimum(boxes[:, None, 2:], others[None, :, 2:])
    shared = np.maximum(high - low, 0).prod(axis=2)
    areas, other_areas = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, others))
    ratios: Array = shared / (areas[:, None] + other_areas - shared)
    return ratios


def distinct(boxes: Array, scores: Array, max_overlap: float) -> list[int]:
    """Indices, best first, of the boxes that overlap no better box by more than `max_overlap`."""
    if len(boxes) < 2:
        return list(range(len(boxes)))
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    positive = (scores - scores.min() + 1).tolist()
    return [int(index) for index in cv2.dnn.NMSBoxes(rectangles, positive, 0, max_overlap)]


def distinct_faces(faces: Sequence[Face], max_overlap: float = 0.4) -> list[Face]:
    """One face, the surest, for each group of detections of the same face."""
    boxes = np.array([face.box for face in faces])
    scores = np.array([face.score for face in faces])
    return [faces[index] for index in distinct(boxes, scores, max_overlap)]
