"""The detector's training data: grey photos with labelled faces, and random views of them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mirage_sdk.arrays import Array
from mirage_sdk.detection.outputs import LOCATOR_SIZE
from mirage_sdk.detection.pyramid import shrink
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation.photos import list_photos, read_still
from mirage_sdk.faces import FaceDetector
from mirage_sdk.imaging.geometry import cut, on_resized, roll_of, scale_of
from mirage_train.data.faces import cached, fingerprint

_MIRRORED_LANDMARKS = [1, 0, 2, 4, 3]
_TEACHER_MIN_FACE = 32


@dataclass(frozen=True)
class Scene:
    """A grey photo with Nx4 boxes and Nx5x2 landmarks, which are NaN where not labelled."""

    grey: Array
    boxes: Array
    landmarks: Array

    def candidates(self) -> Array:
        """Each face as (x, y, size, roll), with a NaN roll where it has no landmarks."""
        low, high = self.boxes[:, :2], self.boxes[:, 2:]
        rolls = [roll_of(points) for points in self.landmarks]
        return np.column_stack([(low + high) / 2, (high - low).max(axis=1), rolls])

    def worth(self) -> Array:
        """How much each face teaches: large ones suit any zoom, and turned ones get missed."""
        heights = self.boxes[:, 3] - self.boxes[:, 1]
        between_eyes = np.linalg.norm(self.landmarks[:, 0] - self.landmarks[:, 1], axis=1)
        frontal = between_eyes > 0.22 * heights  # not so without landmarks: those faces are hidden
        worth: Array = np.minimum(heights / 40, 1) ** 2 * np.where(frontal, 1, 2.5)
        return worth

    def mirrored(self) -> "Scene":
        """The scene, flipped left to right."""
        last = self.grey.shape[1] - 1
        boxes = self.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (last, 0, last, 0)
        landmarks = self.landmarks[:, _MIRRORED_LANDMARKS] * (-1, 1) + (last, 0)
        return Scene(cv2.flip(self.grey, 1), boxes, landmarks)

    def cut_through(self, face: int, random: np.random.Generator) -> "Scene":
        """The scene with a frame edge running through one side of a face, or close around it."""
        box, (height, width) = self.boxes[face], self.grey.shape
        inward = np.tile(box[2:] - box[:2], 2) * (1, 1, -1, -1)
        if random.random() < 0.5:
            edges = box + inward * random.uniform(-0.15, 0.15, 4)
        else:
            edges, side = np.array([0.0, 0, width, height]), random.integers(4)
            edges[side] = box[side] + inward[side] * random.uniform(0, 0.4)
        left, top = np.clip(edges[:2], 0, (width - 2, height - 2)).astype(int)
        right, bottom = np.maximum(edges[2:], (left + 2, top + 2)).astype(int)
        boxes, landmarks = self.boxes - (left, top, left, top), self.landmarks - (left, top)
        grey = self.grey[top:bottom, left:right]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((centres >= 0) & (centres < grey.shape[::-1])).all(axis=1)
        return Scene(grey, boxes[inside], landmarks[inside]) if inside[face] else self


def load_scenes(folder: Path, teacher: FaceDetector | None, cache: Path) -> list[Scene]:
    """The photos of a folder that show a face, labelled by its faces.json or else by `teacher`."""
    if (labels_path := folder / "faces.json").exists():
        paths, rows = _read_labels(labels_path)
    elif teacher is None:
        raise InputError(f"{folder} has no faces.json. Add one, or label it with --yunet.")
    else:
        paths = list_photos(folder)
        rows = cached(cache / f"{fingerprint(paths)}-labels.npy", lambda: _label(paths, teacher))
    rows = np.array(rows[(rows[:, 3:5] > rows[:, 1:3]).all(axis=1)])
    scenes = []
    for index in tqdm(np.unique(rows[:, 0]), f"Reading {folder.name}", disable=None):
        faces = rows[rows[:, 0] == index]
        grey = cv2.cvtColor(read_still(paths[int(index)]), cv2.COLOR_BGR2GRAY)
        scenes.append(Scene(grey, faces[:, 1:5], faces[:, 5:].reshape(-1, 5, 2)))
    if not scenes:
        raise InputError(f"No photo in {folder} has a face to learn from.")
    return scenes


def _read_labels(path: Path) -> tuple[list[Path], Array]:
    try:
        labels = json.loads(path.read_bytes())
        rows = [
            [index, *face["box"], *np.ravel(face.get("landmarks") or [np.nan] * 10)]
            for index, faces in enumerate(labels.values())
            for face in faces
        ]
        return [path.parent / name for name in labels], np.array(rows, float).reshape(len(rows), 15)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} must map each photo's path to a list of faces, each with a `box` "
            f"(x1, y1, x2, y2) and five `landmarks` or null ({error!r})."
        ) from error


def _label(paths: Sequence[Path], teacher: FaceDetector) -> Array:
    rows = [
        [index, *face.box, *face.landmarks.ravel()]
        for index, path in enumerate(tqdm(paths, "Labelling", disable=None))
        for face in teacher.detect(read_still(path), _TEACHER_MIN_FACE)
    ]
    return np.array(rows).reshape(-1, 15)


def degraded_view(grey: Array, placement: Array, size: int, random: np.random.Generator) -> Array:
    """A square crop with random blur, exposure and noise."""
    if size > LOCATOR_SIZE and (scale := scale_of(placement)) > 1.5:  # as the pyramid shrinks
        level = shrink(grey, 1 / scale)
        grey, placement = level, on_resized(placement, np.divide(level.shape, grey.shape)[::-1])
    view = cut(grey, placement, (size, size))
    if random.random() < 0.15:
        view = cv2.GaussianBlur(view, (0, 0), random.uniform(0.4, 1.0))
    levels = np.linspace(0, 1, 256) ** np.exp(random.normal(0, 0.25))
    levels = levels * 255 * np.exp(random.normal(-0.1, 0.3)) + random.normal(0, 10)
    view = cv2.LUT(view, levels.clip(0, 255).astype(np.uint8))
    if random.random() < 0.15:
        noise = random.standard_normal(view.shape, np.float32) * random.uniform(1, 6)
        view = (view + noise).clip(0, 255).astype(np.uint8)
    return view


def occlude(view: Array, face: Array, cover: Array, random: np.random.Generator) -> None:
    """Hide one side of a `face` (x, y, size) in place, behind an oval cut from `cover`."""
    direction = random.uniform(0, 2 * np.pi)
    centre = face[:2] + face[2] * random.uniform(0.35, 0.6) * np.cos([direction, direction - 1.57])
    oval = (centre.tolist(), (face[2] * random.uniform(0.4, 1, 2)).tolist(), random.uniform(0, 180))
    cv2.copyTo(cover, cv2.ellipse(np.zeros_like(view), oval, 1, -1), view)
