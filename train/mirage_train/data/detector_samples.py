"""Turns scenes into inputs and targets for the scanner and the locator."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.detection import outputs
from mirage_sdk.faces import overlaps
from mirage_sdk.imaging.geometry import cut, scale_of, square_placement, transform
from mirage_train.data.scenes import Scene, degraded_view, occlude

VIEW_SIZE = 128
_CELLS = VIEW_SIZE // outputs.SCANNER_STRIDE
# Pyramid levels are 3x apart, so 10 to 64 px leaves an overlap at both ends.
_SMALLEST, _LARGEST = 10, 64
_MAX_ZOOM = 1.6  # any more, and faces too small to be labelled become visible
_FALSE_ALARM_LOGIT = -3.5


@dataclass(frozen=True)
class View:
    """One scanner input, where it came from, and its targets on the grid of cells."""

    scene: Scene
    faces: Array  # the scene's candidates
    subject: int  # the face that the view was built around
    placement: Array
    roll: float
    pixels: Array
    heat: Array  # 1 at a face's centre; -1 where no answer counts as wrong
    regression: Array  # NaN where there is nothing to learn


def random_view(scene: Scene, random: np.random.Generator) -> View:
    """A view of one of the scene's faces, at a random size, tilt and position."""
    if random.random() < 0.5:
        scene = scene.mirrored()
    if random.random() < 0.12:
        scene = scene.cut_through(_pick_face(scene, random), random)
    faces, subject = scene.candidates(), _pick_face(scene, random)
    x, y, size, _ = faces[subject]
    if random.random() < 0.18:  # the finest level of a large photo: background and parts of faces
        zoom = math.exp(random.uniform(-0.4, 1.5))
        x, y = random.random(2) * scene.grey.shape[::-1]
    else:
        wanted = math.exp(random.uniform(math.log(_SMALLEST), math.log(_LARGEST)))
        zoom = min(wanted / size, _MAX_ZOOM)
        x, y = (x, y) + random.uniform(-0.4, 0.4, 2) * VIEW_SIZE / zoom
    roll = random.uniform(-0.85, 0.85) if random.random() < 0.25 else random.normal(0, 0.08)
    placement = square_placement(x, y, VIEW_SIZE / zoom, roll, VIEW_SIZE)
    centres = transform(faces[:, :2], cv2.invertAffineTransform(placement))
    seen = np.column_stack([centres, faces[:, 2] * zoom, faces[:, 3] - roll])
    pixels = degraded_view(scene.grey, placement, VIEW_SIZE, random)
    if random.random() < 0.12:
        occlude(pixels, seen[subject], _clutter(scene, VIEW_SIZE, random), random)
    return View(scene, faces, subject, placement, roll, pixels, *_scanner_targets(seen))


def _pick_face(scene: Scene, random: np.random.Generator) -> int:
    return int(np.argmax(scene.worth() / random.exponential(size=len(scene.boxes))))


def _clutter(scene: Scene, size: int, random: np.random.Generator) -> Array:
    """Some part of the scene, upside down so that it shows no face."""
    x, y = random.random(2) * scene.grey.shape[::-1]
    return cut(scene.grey, square_placement(x, y, size, np.pi, size), (size, size))


def _scanner_targets(faces: Array) -> tuple[Array, Array]:
    heat = np.zeros((_CELLS, _CELLS), np.float32)
    ignored = np.zeros_like(heat, bool)
    regression = np.full((outputs.SCANNER_CHANNELS - 1, _CELLS, _CELLS), np.nan, np.float32)
    grid = np.arange(_CELLS)
    margin = faces[:, 2:3] / 2
    for face in faces[((faces[:, :2] > -margin) & (faces[:, :2] < VIEW_SIZE + margin)).all(axis=1)]:
        x, y = outputs.encode_cell(face, 0, 0)[:2]
        column, row, cells = round(x), round(y), face[2] / outputs.SCANNER_STRIDE
        distance = np.hypot(grid - x, grid[:, None] - y)
        inside = 0 <= column < _CELLS and 0 <= row < _CELLS
        if not (inside and _SMALLEST - 1 <= face[2] <= _LARGEST):
            ignored |= distance < min(max(cells / 4, 1), 2.5)
            continue
        bump = np.exp(-0.5 * (distance / max(cells / 6, 0.55)) ** 2) * 0.99
        bump[row, column] = 1
        for near_row, near_column in np.argwhere((bump > 0.3) & (bump > heat)):
            regression[:, near_row, near_column] = outputs.encode_cell(face, near_column, near_row)
        heat = np.maximum(heat, bump, dtype=np.float32)
    return np.where(ignored & (heat < 1), -1, heat), regression


def face_sample(view: View, random: np.random.Generator) -> tuple[Array, Array]:
    """A locator crop and target for a face, framed as roughly as the scanner frames it."""
    subject = view.subject if random.random() < 0.5 else _pick_face(view.scene, random)
    x, y, size, roll = view.faces[subject]
    has_landmarks = not math.isnan(roll)
    if has_landmarks and random.random() < 0.04:
        # Refusing a face that lies on its side lets a search over rotations pick the right one.
        return _background_sample(view, (x, y, size, roll + random.uniform(1.5, 4.8)), random)
    error = random.choice([0.4, 1.0])  # the second look starts from a better frame
    x, y = (x, y) + random.normal(0, 0.08 * error, 2) * size
    roll = (roll if has_landmarks else 0) + random.normal(0, 0.25 * error)
    candidate = np.array([x, y, size * math.exp(random.normal(0, 0.15 * error)), roll])
    placement = outputs.locator_placement(candidate)
    target = outputs.encode_face(
        view.scene.boxes[subject], view.scene.landmarks[subject], placement
    )
    return _locator_crop(view.scene, placement, random), np.concatenate([[1], target])


def false_alarm_samples(
    view: View, maps: Array, most: int, random: np.random.Generator
) -> list[tuple[Array, Array]]:
    """Locator crops and targets for the scanner's surest mistakes in a view."""
    found, logits = outputs.decode_peaks(maps, _FALSE_ALARM_LOGIT)
    found = found[np.argsort(-logits)]
    found[:, :2] = transform(found[:, :2], view.placement)
    found[:, 2] *= scale_of(view.placement)
    found[:, 3] += view.roll
    overlap = overlaps(outputs.candidate_boxes(found), outputs.candidate_boxes(view.faces))
    wrong = found[overlap.max(axis=1) < 0.15]
    return [_background_sample(view, tuple(candidate), random) for candidate in wrong[:most]]


def _background_sample(
    view: View, candidate: tuple[float, ...], random: np.random.Generator
) -> tuple[Array, Array]:
    target = np.full(outputs.LOCATOR_OUTPUTS, np.nan)
    target[0] = 0
    return _locator_crop(view.scene, outputs.locator_placement(np.array(candidate)), random), target


def _locator_crop(scene: Scene, placement: Array, random: np.random.Generator) -> Array:
    crop = degraded_view(scene.grey, placement, outputs.LOCATOR_SIZE, random)
    if random.random() < 0.15:
        middle = np.array([0.5, 0.5, 0.75]) * len(crop)
        occlude(crop, middle, _clutter(scene, len(crop), random), random)
    return crop
