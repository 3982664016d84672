"""Whether a recognizer still matches the faces of a photo in its protected copy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.repeats import without_repeats
from mirage_sdk.errors import InputError, ModelError
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.faces import Face
from mirage_sdk.imaging.pictures import PackedPicture

_SAME_LAYOUT = 0.8  # the correlation of two thumbnails
# As (min_face, thorough): the search that files get, and one for smaller faces that it may miss.
_SEARCHES = (32, True), (20, False)


class Likeness(NamedTuple):
    """A face of the original, and its highest cosine with anything in the protected photo."""

    face: Face
    cosine: float


def compare(
    original: Array, protected: Array, recognizer: Recognizer, finders: Sequence[Finder]
) -> list[Likeness]:
    """The likeness of each face that any of the `finders` sees in the original, from the left.

    Both photos are HxWx3 uint8 BGR, of any sizes.
    """
    faces = sorted(without_repeats(_faces(original, finders)), key=lambda face: face.centre)
    if not faces:
        return []
    places = [face.landmarks for face in _faces(protected, finders)]
    if _same_layout(original, protected):  # hiding from a detector is not protection
        zoom = np.divide(protected.shape[:2], original.shape[:2])[::-1]
        places += [(face.landmarks + 0.5) * zoom - 0.5 for face in faces]
    elif len(places) < len(faces):
        raise InputError(
            "The protected photo is cropped, turned or another photo, and not every face was "
            "found in it. Compare it with an original that is framed the same way."
        )
    before = recognizer.embed([recognizer.crop(original, face.landmarks) for face in faces])
    after = recognizer.embed([recognizer.crop(protected, place) for place in places])
    with np.errstate(invalid="ignore"):
        cosines = similarities(before, after).max(axis=1)
    if not np.isfinite(cosines).all():  # NaN would pass for "no match"
        raise ModelError(f"{recognizer.path} gave an empty or NaN embedding. Use another model.")
    return [Likeness(face, float(cosine)) for face, cosine in zip(faces, cosines, strict=True)]


def _faces(photo: Array, finders: Sequence[Finder]) -> list[Face]:
    picture = PackedPicture(photo)
    return [
        face
        for finder in finders
        for min_face, thorough in _SEARCHES
        for face in finder.find(picture, min_face, any_orientation=True, thorough=thorough)
    ]


def _same_layout(first: Array, second: Array) -> bool:
    zoom = first.shape[1] / second.shape[1]
    if abs(second.shape[0] * zoom - first.shape[0]) > max(zoom, 1):
        return False
    thumbnails = [PackedPicture(each).grey((48, 48)).ravel() for each in (first, second)]
    with np.errstate(invalid="ignore"):
        return bool(np.corrcoef(np.stack(thumbnails))[0, 1] >= _SAME_LAYOUT)
