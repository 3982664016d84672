"""Finds a picture's faces with the built-in detector or the caller's."""

import numpy as np

from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection.builtin import find_faces
from mirage_sdk.faces import Face, FaceDetector, checked_faces, distinct_faces
from mirage_sdk.imaging.pictures import Picture


class Finder:
    """All that a Protector knows of detection. Safe to call from several threads."""

    def __init__(self, backend: Backend, detector: FaceDetector | None = None) -> None:
        self.backend, self._detector = backend, detector

    def find(
        self, picture: Picture, min_face: int, any_orientation: bool = False, thorough: bool = False
    ) -> list[Face]:
        """The faces of `min_face` px or more."""
        turns = range(4 if any_orientation else 1)
        if self._detector is None:
            return find_faces(self.backend, picture.grey(), min_face, quarter_turns=turns)
        bgr, faces = picture.bgr(), []
        for turn in turns:
            turned = np.ascontiguousarray(np.rot90(bgr, turn))
            found = checked_faces(self._detector.detect(turned, min_face))
            faces += [face.turned_back(turn, turned.shape) for face in found]
        return distinct_faces(faces) if any_orientation else faces
