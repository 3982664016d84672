"""Leaves one detection for each face, since a second would change it twice."""

from collections.abc import Sequence

import numpy as np

from mirage_sdk.detection.locator import SURE_SCORE
from mirage_sdk.faces import Face, distinct_faces, overlaps

_PART_INSIDE, _NESTED = 0.6, 0.9  # shares of a box's area
_HEAD_LENGTH, _MARK_SIZE = 1.6, 0.25  # in face sizes


def without_repeats(faces: Sequence[Face]) -> list[Face]:
    """The surest first, without repeats and without parts of faces that passed for faces."""
    faces = distinct_faces(faces)
    if len(faces) < 2:
        return faces
    boxes = np.array([face.box for face in faces])
    middles = np.array([face.landmarks.mean(axis=0) for face in faces])
    sure = np.array([face.score >= SURE_SCORE for face in faces])
    extents = boxes[:, 2:] - boxes[:, :2]
    sizes, areas = extents.max(axis=1), extents.prod(axis=1)
    # In each matrix, a row is a face that may go, and a column is one that it may yield to.
    ratios, outranked = overlaps(boxes, boxes), ~sure[:, None] & sure
    inside = ratios / (1 + ratios) * (areas[:, None] + areas) / areas[:, None]
    part = outranked & (inside > _PART_INSIDE)  # an eye, an ear or a chin
    # So is a mark in its hair or on its neck, which lie beyond the ends of its longer side.
    centres, heads = (
        boxes[:, :2] + extents / 2,
        np.where(extents == sizes[:, None], _HEAD_LENGTH, 1),
    )
    on_head = (np.abs(centres[:, None] - centres) < heads * extents / 2).all(axis=2)
    part |= outranked & on_head & (sizes[:, None] < _MARK_SIZE * sizes)
    # A head, above all in profile, is often boxed twice: with its ears and hair, and without.
    smaller, larger = np.minimum.outer(sizes, sizes), np.maximum.outer(sizes, sizes)
    concentric = np.linalg.norm(middles[:, None] - middles, axis=2) < smaller / 2
    nested = concentric & (np.maximum(inside, inside.T) > _NESTED)
    yields = part | (nested & (outranked | (larger < 2 * smaller)))
    kept: list[int] = []
    for index, row in enumerate(yields):
        if not row[kept].any():
            kept.append(index)
    return [faces[index] for index in kept]
