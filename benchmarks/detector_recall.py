"""Recall and false alarms of the built-in detector's two efforts, and of YuNet.

python benchmarks/detector_recall.py SCENES YUNET.onnx [PORTRAITS...]
"""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mirage_sdk import Face, PackedPicture, YuNetDetector
from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.cli.common import print_table
from mirage_sdk.detection.finder import Finder
from mirage_sdk.evaluation.photos import list_photos, read_still
from mirage_sdk.faces import overlaps
from mirage_sdk.imaging.geometry import cut, square_placement, transform

LONG_SIDE, LARGE_SIDE = 640, 1024
MIN_FACE = 32
FALSE_ALARMS_A_PHOTO = 0.25
HEIGHTS = 24, 32, 48, 96, 640
POSED_PORTRAITS = 100
# The frame's side in face sizes, and the roll in degrees.
POSES = {"close-up": (1.0, 0), "overfilled": (0.8, 0), "rolled 30": (2, 30), "rolled 45": (2, 45)}
LANDMARK_TOLERANCE = 0.05  # of the face's size, on average
Detect = Callable[[Array], list[Face]]
Scene = tuple[Array, Array]  # a photo and its labelled boxes


class Scores(NamedTuple):
    """Each labelled face's height and best score, and each photo's false alarms' scores."""

    heights: Array
    hits: Array
    false_alarms: list[Array]
    seconds: float

    def recall(self, threshold: float = 0, low: float = 32, high: float = np.inf) -> str:
        counted = self.hits[(low <= self.heights) & (self.heights < high)]
        return f"{np.mean(counted > threshold):.1%} of {len(counted)}"

    def equalising_threshold(self) -> float:
        photos = len(self.false_alarms)
        highest_first = np.sort(np.concatenate([*self.false_alarms, np.zeros(photos)]))[::-1]
        return float(highest_first[int(FALSE_ALARMS_A_PHOTO * photos)])

    def false_alarm_rate(self) -> str:
        return f"{np.mean([*map(len, self.false_alarms)]):.2f}"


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


def read_scenes(folder: Path, long_side: int) -> list[Scene]:
    scenes = []
    for name, labelled in json.loads((folder / "faces.json").read_bytes()).items():
        photo = read_still(folder / name)
        scale = long_side / max(photo.shape)
        photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        scenes.append((photo, np.array([face["box"] for face in labelled]) * scale))
    return scenes


def scores_on(scenes: Iterable[Scene], detect: Detect, zoom: float = 1) -> Scores:
    """Heights are divided by `zoom`, so that the same faces count at any size."""
    heights, hits, false_alarms, seconds = [], [], [], 0.0
    for photo, truth in scenes:
        started = time.process_time()
        faces = detect(photo)
        seconds += time.process_time() - started
        boxes = np.array([face.box for face in faces]).reshape(-1, 4)
        scores, shared = np.array([face.score for face in faces]), overlaps(boxes, truth)
        heights += list((truth[:, 3] - truth[:, 1]) / zoom)
        hits += [scores[column >= 0.4].max(initial=0) for column in shared.T]
        wrong = (shared.max(axis=1, initial=0) < 0.2) & (boxes[:, 3] - boxes[:, 1] >= 20)
        false_alarms.append(scores[wrong])
    return Scores(np.array(heights), np.array(hits), false_alarms, seconds)


def in_1080p(photo: Array, truth: Array) -> Scene:
    return cv2.copyMakeBorder(photo, 0, 1080 - len(photo), 0, 1920 - photo.shape[1], 0), truth


def sideways(detect: Detect, photo: Array) -> list[Face]:
    turned = np.ascontiguousarray(np.rot90(photo))
    return [face.turned_back(1, turned.shape) for face in detect(turned)]


def dimmed(photo: Array, truth: Array) -> Scene:
    return cv2.convertScaleAbs(photo, alpha=0.06), truth


def faceless(photo: Array, truth: Array) -> Scene:
    """With each face, and half its size around it, painted over."""
    photo = photo.copy()
    for box in truth:
        left, top, right, bottom = box + np.tile(box[2:] - box[:2], 2) * (-0.5, -0.5, 0.5, 0.5)
        cv2.rectangle(photo, (int(left), int(top)), (int(right), int(bottom)), (128,) * 3, -1)
    return photo, np.empty((0, 4))


def central_face(photo: Array, detect: Detect) -> Face | None:
    middle = np.array(photo.shape[1::-1]) / 2
    return next((f for f in detect(photo) if np.hypot(*(middle - f.centre)) < f.size / 2), None)


def posed(paths: list[Path], teacher: Detect, span: float, degrees: float) -> Iterator[Posed]:
    for index, photo in enumerate(map(read_still, paths)):
        if face := central_face(photo, teacher):
            roll = np.radians(degrees) * (-1) ** index
            placement = square_placement(*face.centre, face.size * span, roll, 480)
            landmarks = transform(face.landmarks, cv2.invertAffineTransform(placement))
            yield Posed(cut(photo, placement, (480, 480)), landmarks, 480 / span)


def scene_figures(small: list[Scene], large: list[Scene], detect: Detect) -> dict[str, str]:
    usual = scores_on(small, detect)
    framed, dark, empty = (
        scores_on(starmap(change, small), detect) for change in (in_1080p, dimmed, faceless)
    )
    turned = scores_on(small, partial(sideways, detect))
    enlarged = scores_on(large, detect, LARGE_SIDE / LONG_SIDE)
    return {
        "defaults": usual.recall(),
        "false alarms a photo": usual.false_alarm_rate(),
        f"at most {FALSE_ALARMS_A_PHOTO} false alarms": usual.recall(usual.equalising_threshold()),
        "inside a 1080p frame": framed.recall(),
        "CPU ms there": f"{1000 * framed.seconds / len(small):.1f}",
        f"at {LARGE_SIDE} px": enlarged.recall(),
        "false alarms a photo there": enlarged.false_alarm_rate(),
        "sideways": turned.recall(),
        "at 6% brightness": dark.recall(),
        "faceless photos with a false alarm": f"{np.mean([*map(np.any, empty.false_alarms)]):.0%}",
    } | {f"{low} to {high} px": usual.recall(0, low, high) for low, high in pairwise(HEIGHTS)}


def portrait_figures(folders: Sequence[Path], detect: Detect, teacher: Detect) -> dict[str, str]:
    figures = {}
    for folder in folders:
        found = [bool(central_face(read_still(path), detect)) for path in list_photos(folder)]
        figures[folder.name] = f"{np.mean(found):.1%} of {len(found)}"
    for name, pose in POSES.items() if folders else ():
        views = posed(list_photos(folders[0])[:POSED_PORTRAITS], teacher, *pose)
        errors = np.array([view.error(detect) for view in views])
        figures[name] = f"{np.mean(errors < np.inf):.0%}"
        figures[f"{name}, well placed"] = f"{np.mean(errors < LANDMARK_TOLERANCE):.0%}"
    return figures


def main(scenes: Path, yunet_path: Path, *portraits: Path) -> None:
    cv2.setNumThreads(1)
    finder, yunet = Finder(open_backend("cpu", threads=1)), YuNetDetector(yunet_path).detect
    detectors: dict[str, Detect] = {
        "realtime": lambda photo: finder.find(PackedPicture(photo), MIN_FACE),
        "thorough": lambda photo: finder.find(PackedPicture(photo), MIN_FACE, thorough=True),
        "YuNet": yunet,
    }
    small, large = (read_scenes(scenes, side) for side in (LONG_SIDE, LARGE_SIDE))
    columns = [
        scene_figures(small, large, detect) | portrait_figures(portraits, detect, yunet)
        for detect in detectors.values()
    ]
    print_table(("", *detectors), [(row, *(each[row] for each in columns)) for row in columns[0]])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
