"""The built-in face detector: scan a pyramid for candidates, then look closely at each."""

import functools
import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import MAX_SCAN_SIDE, Backend
from mirage_sdk.detection import outputs
from mirage_sdk.detection.pyramid import Pyramid
from mirage_sdk.faces import Face, distinct, distinct_faces
from mirage_sdk.imaging.geometry import roll_of, turned_back

_SMALLEST_FACE = 12  # the size of `min_face` in the scanner's input
# A smaller frame is scanned more closely in the same time, which finds more half-hidden faces.
_LARGE_FRAME, _CLOSEST = 1600 * 900, 2.3
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_TILE_OVERLAP = 96
# The smallest faces are blurs, seen in one level only. Any other has a level that shows it well.
_FIRST_LEVEL_LOGIT, _CANDIDATE_LOGIT = -1.2, -0.8
# A face's evidence is the locator's logit plus the scanner's, which counts double.
_SCANNER_WEIGHT = 2
MIN_EVIDENCE = 0.0
SURE_SCORE = 0.95  # false alarms seldom reach it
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
    pyramid, (height, width) = Pyramid(grey), grey.shape
    usual = _SMALLEST_FACE / min_face
    closer = min(usual * min(math.sqrt(_LARGE_FRAME / grey.size), _CLOSEST), 1)
    levels_from, faces = functools.cache(lambda scale: list(pyramid.levels(scale))), []
    for turns in quarter_turns:
        first, *coarser = levels_from(usual if turns else max(usual, closer))
        found = list(_scan(backend, first, grey.shape, turns, _FIRST_LEVEL_LOGIT))
        for level in coarser:
            found += _scan(backend, level, grey.shape, turns, _CANDIDATE_LOGIT)
        if found:
            rows = np.concatenate(found)
            rows = rows[distinct(outputs.candidate_boxes(rows), rows[:, 4], max_overlap=0.5)]
            priors = rows[:, 4] * _SCANNER_WEIGHT - _TURNED_DOUBT * bool(turns)
            faces += locate(backend, pyramid, rows[:, :4], priors, min_evidence)
    # A tight crop leaves the scanner no outline of a head to see.
    if not any(face.score >= SURE_SCORE for face in faces):
        whole = np.array([[width / 2, height / 2, min(width, height), 0]])
        faces += locate(backend, pyramid, whole, _WHOLE_FRAME_PRIOR, min_evidence)
    faces = distinct_faces(faces)
    return [face for face in faces if face.score >= SURE_SCORE or not _is_feature(face, faces)]


def _is_feature(doubtful: Face, faces: Sequence[Face]) -> bool:
    """Whether it lies among the landmarks of a sure, larger face, as an eye does."""
    return any(
        face.score >= SURE_SCORE
        and face.size > 2 * doubtful.size
        and math.dist(face.landmarks.mean(axis=0), doubtful.centre) < 0.3 * face.size
        for face in faces
    )


def candidate_of(face: Face) -> Array:
    """A known face as a candidate, to look at it again."""
    return np.array([*face.centre, face.size, roll_of(face.landmarks)])


def locate(
    backend: Backend, pyramid: Pyramid, candidates: Array, priors: Array, min_evidence: float
) -> list[Face]:
    """The candidates that are faces. A second look, centred by the first, steadies landmarks."""
    first, placements = _look(backend, pyramid, list(candidates))
    likely = np.flatnonzero(priors + first[:, 0] >= min_evidence - _SECOND_LOOK_SLACK)
    centred = [candidate_of(_face(first[index], placements[index])) for index in likely]
    second, placements = _look(backend, pyramid, centred)
    evidence = priors[likely] + (first[likely, 0] + second[:, 0]) / 2
    return [
        _face(second[index], placements[index], float(evidence[index]))
        for index in np.flatnonzero(evidence >= min_evidence)
    ]


def _face(row: Array, placement: Array, evidence: float = 0) -> Face:
    box, landmarks = outputs.decode_face(row[1:], placement)
    return Face(tuple(box), landmarks, 0.5 + 0.5 * math.tanh(evidence / 2))


def _look(
    backend: Backend, pyramid: Pyramid, candidates: Sequence[Array]
) -> tuple[Array, list[Array]]:
    if not candidates:
        return np.empty((0, outputs.LOCATOR_OUTPUTS)), []
    placements = [outputs.locator_placement(candidate) for candidate in candidates]
    crops = np.array([pyramid.cut(each, outputs.LOCATOR_SIZE) for each in placements])
    return backend.run("locator", crops[:, None]), placements


def _scan(
    backend: Backend, level: Array, frame_shape: tuple[int, ...], turns: int, min_logit: float
) -> Iterator[Array]:
    """Candidates in the frame's pixels, each with its logit, in a level turned anticlockwise."""
    turned = level if not turns else cv2.rotate(level, _ROTATIONS[turns])
    for top in _tile_starts(turned.shape[0]):
        for left in _tile_starts(turned.shape[1]):
            tile = turned[top : top + MAX_SCAN_SIDE, left : left + MAX_SCAN_SIDE]
            below, beside = (-side % outputs.SCANNER_MULTIPLE for side in tile.shape)
            tile = cv2.copyMakeBorder(tile, 0, below, 0, beside, cv2.BORDER_REPLICATE)
            maps = backend.run("scanner", tile[None, None])[0]
            if maps[0].max() < min_logit:
                continue
            found, logits = outputs.decode_peaks(maps, min_logit)
            zoom = np.divide(frame_shape, level.shape)[::-1]
            centres = turned_back(found[:, :2] + (left, top), turns, turned.shape)
            sizes, rolls = found[:, 2] * zoom[0], found[:, 3] + turns * np.pi / 2
            yield np.column_stack([(centres + 0.5) * zoom - 0.5, sizes, rolls, logits])


def _tile_starts(length: int) -> range:
    return range(0, max(length - _TILE_OVERLAP, 1), MAX_SCAN_SIDE - _TILE_OVERLAP)
