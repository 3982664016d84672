"""The built-in face detector: scan a pyramid for candidates, then look closely at each."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection import outputs
from mirage_sdk.detection.locator import SURE_SCORE, locate, score_of
from mirage_sdk.detection.pyramid import Pyramid
from mirage_sdk.detection.repeats import without_repeats
from mirage_sdk.detection.scanner import scan
from mirage_sdk.faces import Face, distinct

_SMALLEST_FACE = 12  # px; the scanner sees none smaller
_SMALL, _LARGE = 0.75, 3  # sizes of candidates, in `min_face`s
_SMALL_DOUBT = 1.5  # small candidates are the most, and need not be found
_CROWD_SPREAD = 1.5  # how many times smaller than its neighbours a face in a crowd may be
_WHOLE_FRAME_PRIOR = np.array([-0.5])
# The scanner centres a profile on its cheek or ear, and misjudges a nod. Each row frames a
# candidate anew: a step to the right and a size, both in its sizes, and a roll in radians.
_REFRAMINGS = np.array([(step, 0.85, roll) for step in (-0.15, 0.15) for roll in (-0.4, 0.4)])
_REFRAMED_DOUBT = 1.5  # each is another chance of a false alarm
_LARGE_SLACK = 0.5  # how far under `min_logit` a candidate may be that will be reframed


@dataclass(frozen=True)
class Search:
    """How hard the built-in detector looks. Logits and evidence are in log odds."""

    face_size: int  # px, of `min_face` in the first level: more finds half-hidden faces
    level_step: float  # each level is another chance for the faces that it shows
    min_logit: float  # of a candidate
    min_evidence: float  # of a face
    slack: float = 2  # how far short of that a first look may fall, and still get a second
    free_pixels: int = 0  # a first level with fewer is made larger, up to the frame's own size
    max_overlap: float = 0.5  # of two candidates that are both looked at
    reframes: bool = False  # large candidates, which are few and matter most, get more looks
    lone_evidence: float = -math.inf  # of a face that is neither large nor in a crowd


REALTIME = Search(
    face_size=16,
    level_step=2,
    min_logit=-1.6,
    min_evidence=0,
    free_pixels=640 * 360,
    lone_evidence=1,
    slack=1,
)
THOROUGH = Search(
    face_size=32,
    level_step=1.44,
    min_logit=-1.6,
    min_evidence=0,
    max_overlap=0.8,
    reframes=True,
    lone_evidence=1.5,
)
# For a turned frame. Few faces lie sideways, and each turn is another chance of a false alarm.
GLANCE = Search(face_size=_SMALLEST_FACE, level_step=3, min_logit=-0.8, min_evidence=3)
THOROUGH_GLANCE = replace(REALTIME, min_logit=-0.8, min_evidence=2.5, slack=2)


class BuiltinDetector:
    """A `FaceDetector` for faces within about 45 degrees of upright. By default on the CPU."""

    reads_grey = True

    def __init__(self, backend: Backend | None = None, search: Search = REALTIME) -> None:
        self._backend, self._search = backend or open_backend("cpu"), search

    def detect(self, frame: Array, min_face: int = 32) -> list[Face]:
        """Every face of `min_face` px or more in a uint8 frame: HxW grey or HxWx3 BGR."""
        grey, search = as_grey(frame), self._search
        pyramid, (height, width) = Pyramid(grey), grey.shape
        rows = self._candidates(pyramid, grey.shape, min_face)
        bar = search.min_evidence, search.slack
        faces = locate(self._backend, pyramid, rows[:, :4], rows[:, 4], *bar)
        # A tight crop leaves the scanner no outline of a head to see.
        if not any(face.score >= SURE_SCORE for face in faces):
            whole = np.array([[width / 2, height / 2, min(width, height), 0]])
            faces += locate(self._backend, pyramid, whole, _WHOLE_FRAME_PRIOR, *bar)
        faces = without_repeats(faces)
        # A small, doubtful face is often real in a crowd of its size, and seldom anywhere else.
        credible = [face.size for face in faces if face.score >= score_of(search.lone_evidence)]
        smallest = min([_LARGE * min_face, *(size / _CROWD_SPREAD for size in credible)])
        return [face for face in faces if face.size >= smallest]

    def _candidates(self, pyramid: Pyramid, shape: tuple[int, ...], min_face: int) -> Array:
        """Rows of (x, y, size, roll, prior)."""
        search = self._search
        wanted = max(search.face_size / min_face, math.sqrt(search.free_pixels / math.prod(shape)))
        levels = pyramid.levels(max(min(wanted, 1), _SMALLEST_FACE / min_face), search.level_step)
        lowest = search.min_logit - _LARGE_SLACK * search.reframes
        rows = np.concatenate([scan(self._backend, level, shape, lowest) for level in levels])
        rows[:, 4] -= _SMALL_DOUBT * (rows[:, 2] < _SMALL * min_face)
        rows = rows[(rows[:, 4] >= search.min_logit) | (rows[:, 2] >= _LARGE * min_face)]
        rows = rows[distinct(outputs.candidate_boxes(rows), rows[:, 4], search.max_overlap)]
        if not search.reframes:
            return rows
        large = rows[rows[:, 2] >= _LARGE * min_face]
        return np.concatenate([rows, *(_reframed(large, *each) for each in _REFRAMINGS)])


def _reframed(rows: Array, step: float, zoom: float, turn: float) -> Array:
    x, y, size, roll, prior = rows.T
    return np.column_stack([x + step * size, y, size * zoom, roll + turn, prior - _REFRAMED_DOUBT])


def as_grey(frame: Array) -> Array:
    """A uint8 grey or BGR frame as contiguous grey."""
    return (
        cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) if frame.ndim == 3 else np.ascontiguousarray(frame)
    )
