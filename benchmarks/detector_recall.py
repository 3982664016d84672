"""Recall of the built-in detector and of YuNet: in scenes, by size, and on folders of portraits.

python benchmarks/detector_recall.py SCENES YUNET.onnx [PORTRAITS...]
"""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mirage_sdk import Face, PackedPicture, Protector, YuNetDetector
from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.cli.common import print_table
from mirage_sdk.detection.builtin import find_faces
from mirage_sdk.evaluation.photos import list_photos, read_photo
from mirage_sdk.faces import overlaps
from mirage_sdk.imaging.geometry import cut, square_placement, transform

LONG_SIDE = 640
FALSE_ALARMS_A_PHOTO = 0.25
HEIGHTS = 24, 32, 48, 96, 640
POSED_PORTRAITS = 100
# The frame's side in face sizes, and the roll in degrees.
POSES = {"close-up": (1.0, 0), "overfilled": (0.8, 0), "rolled 30": (2, 30), "rolled 45": (2, 45)}
LANDMARK_TOLERANCE = 0.05  # of the face's size, on average
Detect = Callable[[Array], list[Face]]


class Scores(NamedTuple):
    """Each labelled face's height and best score, and each false alarm's score, highest first."""

    heights: Array
    hits: Array
    false_alarms: Array
    photos: int

    def recall(self, threshold: float = 0, low: float = 32, high: float = np.inf) -> str:
        counted = self.hits[(low <= self.heights) & (self.heights < high)]
        return f"{np.mean(counted > threshold):.1%} of {len(counted)}"

    def equalising_threshold(self) -> float:
        allowed = int(FALSE_ALARMS_A_PHOTO * self.photos)
        return float(np.append(self.false_alarms, np.zeros(self.photos))[allowed])


class Posed(NamedTuple):
    """A portrait framed anew, with the landmarks that YuNet gave it as it was."""

    photo: Array
    landmarks: Array
    size: float

    def error(self, detect: Detect) -> float:
        """The landmarks' mean distance in face sizes; infinite if the face is missed."""
        if (face := central_face(self.photo, detect)) is None:
            return np.inf
        return float(np.linalg.norm(face.landmarks - self.landmarks, axis=1).mean() / self.size)


def scores_on(scenes: Path, detect: Detect) -> Scores:
    labels = json.loads((scenes / "faces.json").read_bytes())
    heights, hits, false_alarms = [], [], []
    for name, labelled in labels.items():
        photo = read_photo(scenes / name)
        scale = LONG_SIDE / max(photo.shape)
        faces = detect(cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        truth = np.array([face["box"] for face in labelled]) * scale
        boxes = np.array([face.box for face in faces]).reshape(-1, 4)
        scores, shared = np.array([face.score for face in faces]), overlaps(boxes, truth)
        heights += list(truth[:, 3] - truth[:, 1])
        hits += [scores[column >= 0.4].max(initial=0) for column in shared.T]
        false_alarms += list(scores[(shared.max(axis=1) < 0.2) & (boxes[:, 3] - boxes[:, 1] >= 20)])
    return Scores(np.array(heights), np.array(hits), np.sort(false_alarms)[::-1], len(labels))


def in_1080p(photo: Array) -> Array:
    """The photo in the corner of a large frame, which is scanned less closely."""
    return cv2.copyMakeBorder(photo, 0, 1080 - len(photo), 0, 1920 - photo.shape[1], 0)


def central_face(photo: Array, detect: Detect) -> Face | None:
    middle = np.array(photo.shape[1::-1]) / 2
    return next((f for f in detect(photo) if np.hypot(*(middle - f.centre)) < f.size / 2), None)


def posed(paths: list[Path], teacher: Detect, span: float, degrees: float) -> Iterator[Posed]:
    for index, photo in enumerate(map(read_photo, paths)):
        if face := central_face(photo, teacher):
            roll = np.radians(degrees) * (-1) ** index
            placement = square_placement(*face.centre, face.size * span, roll, 480)
            landmarks = transform(face.landmarks, cv2.invertAffineTransform(placement))
            yield Posed(cut(photo, placement, (480, 480)), landmarks, 480 / span)


def main(scenes: Path, yunet_path: Path, *portraits: Path) -> None:
    backend = open_backend("cpu")
    lenient = (
        lambda photo: find_faces(backend, PackedPicture(photo).grey(), 32, min_evidence=-4),
        YuNetDetector(yunet_path, threshold=0.3).detect,
    )
    both = Protector("cpu").detect, YuNetDetector(yunet_path).detect
    equal = [scores_on(scenes, each) for each in lenient]
    usual = [scores_on(scenes, each) for each in both]
    large = scores_on(scenes, lambda photo: both[0](in_1080p(photo)))
    rows = [
        ("equal false alarms", *(each.recall(each.equalising_threshold()) for each in equal)),
        ("defaults", *(each.recall() for each in usual)),
        ("false alarms a photo", *(f"{len(s.false_alarms) / s.photos:.2f}" for s in usual)),
        ("inside a 1080p frame", large.recall(), "-"),
        *(
            (f"{low} to {high} px", *(each.recall(0, low, high) for each in usual))
            for low, high in pairwise(HEIGHTS)
        ),
    ]
    for folder in portraits:
        photos = list(map(read_photo, list_photos(folder)))
        found = (np.mean([bool(central_face(photo, each)) for photo in photos]) for each in both)
        rows.append((folder.name, *(f"{share:.1%} of {len(photos)}" for share in found)))
    for name, pose in POSES.items() if portraits else ():
        views = list(posed(list_photos(portraits[0])[:POSED_PORTRAITS], both[1], *pose))
        errors = np.array([[view.error(each) for view in views] for each in both])
        for label, limit in ((name, np.inf), (f"{name}, well placed", LANDMARK_TOLERANCE)):
            rows.append((label, *(f"{share:.0%}" for share in (errors < limit).mean(axis=1))))
    print_table(("", "built in", "YuNet"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
