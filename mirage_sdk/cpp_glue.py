"""The Python half of cpp_bindings/: protects planes that are borrowed from the host."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face
from mirage_sdk.imaging.pictures import ColorMatrix, PackedPicture, Picture, YuvPicture
from mirage_sdk.protector import Protector, Stream

# The box, the landmarks and the score; then `cosine` and `weak`.
_Row = tuple[list[float], float | None, bool]


def warmed_up(engine: str, **options: Any) -> Protector:
    """A Protector that has run each network, so that the first frame is not late."""
    protector, portrait = Protector(engine or None, **options), read_portrait()
    protector.protect(portrait, faces=protector.detect(portrait, 32))
    return protector


def protect_planes(
    target: Protector | Stream,
    planes: Sequence[memoryview],
    *,
    rgb: bool,
    full_range: bool,
    matrix: ColorMatrix,
    rotation: int,
    pixel_aspect: float,
    first_field: Literal[0, 1] | None,
) -> list[_Row]:
    """Protect one packed plane, or YUV planes, in place, as a player shows them.

    The keywords are `mirage::Frame`'s. `first_field` is the top row of the earlier field, or None
    for a progressive frame. Faces come back in the stored frame's pixels.
    """
    if rotation % 90:
        raise InputError(f"A frame's rotation must be a multiple of 90 degrees; got {rotation}.")
    if not pixel_aspect > 0:
        raise InputError(f"A frame's pixel_aspect must be above 0; got {pixel_aspect}.")
    turns, rows = -rotation // 90 % 4, []
    for top, step, stored in _moments([np.asarray(plane) for plane in planes], first_field):
        upright = [np.rot90(plane, turns) for plane in stored]
        aspect = step / pixel_aspect if turns % 2 else pixel_aspect / step
        picture: Picture
        if len(upright) == 1:
            picture = PackedPicture(upright[0], rgb, pixel_aspect=aspect)
        else:
            picture = YuvPicture(
                *upright, full_range=full_range, matrix=matrix, pixel_aspect=aspect
            )
        for face in target.protect_picture(picture):
            points = _stored_points(face, picture, turns) * (1, step) + (0, top)
            rows.append(([*points.ravel().tolist(), face.score], face.cosine, bool(face.weak)))
    return rows


def _moments(planes: list[Array], first_field: int | None) -> list[tuple[int, int, list[Array]]]:
    """Each moment that a frame shows, in order: its top row, its step between rows, its planes."""
    # Both fields must have one size, and whole rows of chroma. That may leave out three rows.
    rows = len(planes[0]) // 4 * 4
    if first_field is None or not rows:
        return [(0, 1, planes)]
    even = [planes[0][:rows], *(chroma[: rows // 2] for chroma in planes[1:])]
    return [(top, 2, [plane[top::2] for plane in even]) for top in (first_field, 1 - first_field)]


def _stored_points(face: Face, picture: Picture, turns: int) -> Array:
    """The box's two corners and the landmarks, before the picture was turned and stretched."""
    stored = picture.plane.shape[:2]
    zoom = np.divide(stored, picture.shape)[::-1]
    points = (np.vstack([np.reshape(face.box, (2, 2)), face.landmarks]) + 0.5) * zoom - 0.5
    back = Face(tuple(points[:2].ravel()), points[2:]).turned_back(turns, stored)
    return np.vstack([np.reshape(back.box, (2, 2)), back.landmarks])
