"""Searches a picture, at its quarter turns, with any face detector."""

from collections.abc import Collection

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection.builtin import GLANCE, REALTIME, THOROUGH, THOROUGH_GLANCE, BuiltinDetector
from mirage_sdk.detection.locator import SURE_SCORE
from mirage_sdk.detection.repeats import without_repeats
from mirage_sdk.faces import Face, FaceDetector, checked_faces
from mirage_sdk.imaging.pictures import Picture

QUARTER_TURNS = range(4)  # anticlockwise, as np.rot90 counts them
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class Finder:
    """All that a Protector knows of detection. Safe to call from several threads."""

    def __init__(self, backend: Backend, detector: FaceDetector | None = None) -> None:
        self.backend = backend
        # A caller's detector has one way to search, which serves for all four.
        detectors = [
            BuiltinDetector(backend, search) if detector is None else detector
            for search in (REALTIME, GLANCE, THOROUGH, THOROUGH_GLANCE)
        ]
        self._realtime, self._thorough = detectors[:2], detectors[2:]
        self._reads_grey = getattr(detectors[0], "reads_grey", False)

    def find(
        self, picture: Picture, min_face: int, any_orientation: bool = False, thorough: bool = False
    ) -> list[Face]:
        """The faces of `min_face` px or more. A `thorough` search is of any orientation too."""
        possible = QUARTER_TURNS if any_orientation or thorough else ()
        return self.search(self.frame_of(picture), min_face, thorough, {0}, possible)

    def frame_of(self, picture: Picture) -> Array:
        """The picture as the detector reads it: uint8, HxW grey or HxWx3 BGR."""
        return picture.grey() if self._reads_grey else picture.bgr()

    def search(
        self,
        frame: Array,
        min_face: int,
        thorough: bool,
        likely: Collection[int],
        possible: Collection[int],
    ) -> list[Face]:
        """The faces that are about upright after one of the `likely` or `possible` quarter turns.

        A possible turn gets a glance. If that shows a sure face, it is searched as a likely one.
        """
        close, glance = self._thorough if thorough else self._realtime
        faces, frame = [], np.ascontiguousarray(frame)
        for turn in sorted(likely):
            faces += _detect(close, frame, turn, min_face)
        contested = len(likely) > 1
        for turn in sorted({*possible} - {*likely}):
            if glimpsed := _detect(glance, frame, turn, min_face):
                faces, contested = without_repeats(faces + glimpsed), True
                sure = any(face.score >= SURE_SCORE and face in faces for face in glimpsed)
                if sure and close is not glance:
                    faces += _detect(close, frame, turn, min_face)
        # A face is often seen at a wrong turn too, with a lower score and useless landmarks.
        return without_repeats(faces) if contested else faces


def _detect(detector: FaceDetector, frame: Array, turn: int, min_face: int) -> list[Face]:
    if not turn:
        return checked_faces(detector.detect(frame, min_face))
    turned = cv2.rotate(frame, _ROTATIONS[turn])
    return [face.turned_back(turn, turned.shape) for face in _detect(detector, turned, 0, min_face)]
