"""The built-in face detector: scan a pyramid for candidates, then look closely at each."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from mirage_sdk import detector_outputs as outputs
from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import MAX_SCAN_SIDE, Backend
from mirage_sdk.faces import Face, distinct, distinct_faces
from mirage_sdk.geometry import cut, roll_of, turned_back

SMALLEST_FACE = 12  # in the scanner's input
_PYRAMID_STEP = 4
_LAST_LEVEL_SIDE = 32  # at this short side, a face that overfills the frame is still in range
_TILE_OVERLAP = 96
_CANDIDATE_LOGIT = -1.5
# A face's evidence is the locator's logit plus the scanner's, which counts double.
_SCANNER_WEIGHT = 2
MIN_EVIDENCE = 0.0
_TURNED_DOUBT = 3.5  # few faces lie sideways, and each turn is another chance of a false alarm
_WHOLE_FRAME_PRIOR = np.array([-1.0])
_SECOND_LOOK_SLACK = 1.0


def find_faces(
    backend: Backend,
    grey: Array,
    min_face: int,
    min_evidence: float = MIN_EVIDENCE,
    quarter_turns: Sequence[int] = (0,),
) -> list[Face]:
    """Faces that are within about 45 degrees of upright after one of the `quarter_turns`."""
    levels = list(_pyramid(grey, SMALLEST_FACE / min_face))
    faces = []
    for turns in quarter_turns:
        found = [_scan(backend, level, grey.shape, turns) for level in levels]
        candidates, logits = (np.concatenate(part) for part in zip(*found, strict=True))
        kept = distinct(outputs.candidate_boxes(candidates), logits, max_overlap=0.5)
        priors = logits[kept] * _SCANNER_WEIGHT - _TURNED_DOUBT * bool(turns)
        faces += locate(backend, grey, candidates[kept], priors, min_evidence)
    if not faces:  # a tight crop leaves the scanner no outline of a head to see
        height, width = grey.shape
        whole = np.array([[width / 2, height / 2, min(width, height), 0]])
        faces = locate(backend, grey, whole, _WHOLE_FRAME_PRIOR, min_evidence)
    return distinct_faces(faces)


def candidate_of(face: Face) -> Array:
    """A known face as a candidate, to look at it again."""
    return np.array([*face.centre, face.size, roll_of(face.landmarks)])


def locate(
    backend: Backend, grey: Array, candidates: Array, priors: Array, min_evidence: float
) -> list[Face]:
    """The candidates that are faces. A second look, centred by the first, steadies landmarks."""
    first, placements = _look(backend, grey, list(candidates))
    likely = np.flatnonzero(priors + first[:, 0] >= min_evidence - _SECOND_LOOK_SLACK)
    centred = [candidate_of(_face(first[index], placements[index])) for index in likely]
    second, placements = _look(backend, grey, centred)
    evidence = priors[likely] + (first[likely, 0] + second[:, 0]) / 2
    return [
        _face(second[index], placements[index], float(evidence[index]))
        for index in np.flatnonzero(evidence >= min_evidence)
    ]


def _face(row: Array, placement: Array, evidence: float = 0) -> Face:
    box, landmarks = outputs.decode_face(row[1:], placement)
    return Face(tuple(box), landmarks, 0.5 + 0.5 * math.tanh(evidence / 2))


def _look(backend: Backend, grey: Array, candidates: Sequence[Array]) -> tuple[Array, list[Array]]:
    if not candidates:
        return np.empty((0, outputs.LOCATOR_OUTPUTS)), []
    placements = [outputs.locator_placement(candidate) for candidate in candidates]
    size = outputs.LOCATOR_SIZE, outputs.LOCATOR_SIZE
    crops = np.stack([cut(grey, each, size) for each in placements])
    return backend.run("locator", crops[:, None]), placements


def _pyramid(grey: Array, scale: float) -> Iterator[Array]:
    level = shrink(grey, scale)
    yield level
    while min(level.shape) > _LAST_LEVEL_SIDE:
        level = shrink(level, 1 / _PYRAMID_STEP)
        yield level


def shrink(image: Array, scale: float) -> Array:
    """Resize by halving, which is fast, until a linear step of under 3x cannot alias much."""
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    while image.shape[0] >= 3 * height and image.shape[1] >= 3 * width:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return cv2.resize(image, (width, height))


def _scan(
    backend: Backend, level: Array, frame_shape: tuple[int, ...], turns: int
) -> tuple[Array, Array]:
    """Candidates, in the frame's pixels, and logits for one level turned anticlockwise."""
    turned = np.rot90(level, turns)
    found = []
    for top in _tile_starts(turned.shape[0]):
        for left in _tile_starts(turned.shape[1]):
            tile = turned[top : top + MAX_SCAN_SIDE, left : left + MAX_SCAN_SIDE]
            below, beside = (-side % outputs.SCANNER_MULTIPLE for side in tile.shape)
            tile = cv2.copyMakeBorder(tile, 0, below, 0, beside, cv2.BORDER_REPLICATE)
            maps = backend.run("scanner", tile[None, None])[0]
            candidates, logits = outputs.decode_peaks(maps, _CANDIDATE_LOGIT)
            candidates[:, :2] += left, top
            found.append(np.column_stack([candidates, logits]))
    rows, zoom = np.concatenate(found), np.divide(frame_shape, level.shape)[::-1]
    centres = (turned_back(rows[:, :2], turns, turned.shape) + 0.5) * zoom - 0.5
    sizes, rolls = rows[:, 2] * zoom.mean(), rows[:, 3] + turns * np.pi / 2
    return np.column_stack([centres, sizes, rolls]), rows[:, 4]


def _tile_starts(length: int) -> range:
    return range(0, max(length - _TILE_OVERLAP, 1), MAX_SCAN_SIDE - _TILE_OVERLAP)
