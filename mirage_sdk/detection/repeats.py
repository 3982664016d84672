"""Leaves one detection for each face, since a second would change it twice."""

from collections.abc import Sequence

import numpy as np

from mirage_sdk.detection.locator import SURE_SCORE
from mirage_sdk.faces import Face, distinct_faces, overlaps

_PART_INSIDE, _NESTED = 0.6, 0.9  # shares of a box's area


def without_repeats(faces: Sequence[Face]) -> list[Face]:
    """The surest first, without repeats and without parts of faces that passed for faces."""
    faces = distinct_faces(faces)
    if len(faces) < 2:
        return faces
    boxes, middles = (
        np.array([f.box for f in faces]),
        np.array([f.landmarks.mean(0) for f in faces]),
    )
    sizes, sure = (
        np.array([f.size for f in faces]),
        np.array([f.score >= SURE_SCORE for f in faces]),
    )
    # In each matrix, a row is a face that may go, and a column is one that it may yield to.
    areas, ratios = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), overlaps(boxes, boxes)
    inside = ratios / (1 + ratios) * (areas[:, None] + areas) / areas[:, None]
    part = (inside > _PART_INSIDE) & ~sure[:, None] & sure  # an eye, an ear or a chin
    smaller, larger = np.minimum.outer(sizes, sizes), np.maximum.outer(sizes, sizes)
    apart = np.linalg.norm(middles[:, None] - middles, axis=2)
    # A head in profile is often boxed twice: with its ear, and without.
    nested = (
        (np.maximum(inside, inside.T) > _NESTED) & (larger < 2 * smaller) & (apart < smaller / 2)
    )
    repeats = np.tril(part | nested, -1).any(axis=1)
    return [face for face, repeat in zip(faces, repeats, strict=True) if not repeat]
