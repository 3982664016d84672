"""From a picture's faces to the subjects that a changer takes, and back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face
from mirage_sdk.imaging.geometry import CROP_SIZE, align, scale_of
from mirage_sdk.imaging.pictures import Picture
from mirage_sdk.protection.contract import Changer, Settings, Subject


def protect_faces(
    changer: Changer,
    settings: Settings,
    picture: Picture,
    faces: Sequence[Face],
    memories: Sequence[Any],
) -> tuple[list[Face], list[Any]]:
    """Change the faces in place. Returns them with their verdicts, and their new memories."""
    subjects = [
        Subject(picture, _placement(face, picture), memory)
        for face, memory in zip(faces, memories, strict=True)
    ]
    verdicts = changer.protect(subjects, settings) if subjects else []
    judged = [
        replace(face, cosine=verdict.cosine, weak=verdict.weak)
        for face, verdict in zip(faces, verdicts, strict=True)
    ]
    return judged, [verdict.memory for verdict in verdicts]


def _placement(face: Face, picture: Picture) -> Array:
    with np.errstate(all="ignore"):
        placement = align(face.landmarks)
    side = scale_of(placement) * CROP_SIZE
    middle = face.landmarks.mean(axis=0)
    near = (middle > -side / 2).all() and (middle < np.add(picture.shape[::-1], side / 2)).all()
    if not (2 <= side < math.inf and near):
        raise InputError(
            f"Landmarks {face.landmarks.round(1).tolist()} describe no face in a "
            f"{picture.shape[1]}x{picture.shape[0]} frame. Give them in the frame's pixels."
        )
    return placement
