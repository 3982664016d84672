"""The detector's second stage: whether a candidate is a face, and where its landmarks are."""

import math
from collections.abc import Sequence

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection import outputs
from mirage_sdk.detection.exposure import brightened
from mirage_sdk.detection.pyramid import Pyramid
from mirage_sdk.faces import Face
from mirage_sdk.imaging.geometry import roll_of, square_placement

SURE_SCORE = 0.95  # false alarms seldom reach it
# The scanner tells faces from false alarms best when they are about 40 px.
_CLOSE_UP_SIZE, _CLOSE_UP_CONTEXT = 64, 1.6
_CLOSE_UP_CENTRE = np.s_[:, 0, 3:5, 3:5]  # the logits of the four cells around its middle


def candidate_of(face: Face) -> Array:
    """A known face as a candidate, to look at it again."""
    return np.array([*face.centre, face.size, roll_of(face.landmarks)])


def score_of(evidence: float) -> float:
    """Log odds as a score from 0 to 1."""
    return 0.5 + 0.5 * math.tanh(evidence / 2)


def locate(
    backend: Backend,
    pyramid: Pyramid,
    candidates: Array,
    priors: Array,
    min_evidence: float,
    slack: float,
) -> list[Face]:
    """The candidates, of any roll, that are faces.

    A first look centres each candidate, or drops it if it falls short by more than `slack`. Then
    both networks see it upright, as it is and mirrored. Its evidence is its prior plus each
    network's mean logit.
    """
    if not len(candidates):
        return []
    placements = [outputs.locator_placement(candidate) for candidate in candidates]
    first = backend.run("locator", _crops(pyramid, placements, outputs.LOCATOR_SIZE))
    likely = np.flatnonzero(priors + first[:, 0] >= min_evidence - slack)
    if not len(likely):
        return []
    centred = [candidate_of(_face(first[index], placements[index])) for index in likely]
    placements = [outputs.locator_placement(candidate) for candidate in centred]
    second = backend.run(
        "locator", _and_mirrored(_crops(pyramid, placements, outputs.LOCATOR_SIZE))
    )
    logits = second[:, 0] + _close_up_logits(backend, pyramid, centred)
    evidence = priors[likely] + logits.reshape(2, -1).mean(axis=0)
    return [
        _face(second[index], placements[index], float(evidence[index]))
        for index in np.flatnonzero(evidence >= min_evidence)
    ]


def _close_up_logits(backend: Backend, pyramid: Pyramid, candidates: Sequence[Array]) -> Array:
    placements = [
        square_placement(x, y, size * _CLOSE_UP_CONTEXT, roll, _CLOSE_UP_SIZE)
        for x, y, size, roll in candidates
    ]
    maps = backend.run("scanner", _and_mirrored(_crops(pyramid, placements, _CLOSE_UP_SIZE)))
    logits: Array = maps[_CLOSE_UP_CENTRE].max(axis=(1, 2))
    return logits


def _crops(pyramid: Pyramid, placements: Sequence[Array], size: int) -> Array:
    return np.array([brightened(pyramid.cut(each, size)) for each in placements])[:, None]


def _and_mirrored(crops: Array) -> Array:
    return np.concatenate([crops, crops[..., ::-1]])


def _face(row: Array, placement: Array, evidence: float = 0) -> Face:
    box, landmarks = outputs.decode_face(row[1:], placement)
    return Face(tuple(box), landmarks, score_of(evidence))
