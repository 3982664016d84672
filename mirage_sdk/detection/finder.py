"""Searches a picture, at its quarter turns, with any face detector."""

from collections.abc import Collection

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection.builtin import (
    GLANCE,
    REALTIME,
    THOROUGH,
    THOROUGH_GLANCE,
    BuiltinDetector,
)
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
        turns = QUARTER_TURNS if any_orientation or thorough else ()
        return self.search(self.frame_of(picture), min_face, thorough, turns)

    def frame_of(self, picture: Picture) -> Array:
        """The picture as the detector reads it: uint8, HxW grey or HxWx3 BGR."""
        return picture.grey() if self._reads_grey else picture.bgr()

    def search(
        self, frame: Array, min_face: int, thorough: bool, turns: Collection[int]
    ) -> list[Face]:
        """The faces that are about upright as the frame is, or after one of its quarter `turns`.

        A turn gets a glance. If it shows more sure faces than the upright frame does, it is
        searched as closely.
        """
        close, glance = self._thorough if thorough else self._realtime
        frame = np.ascontiguousarray(frame)
        faces = upright = _detect(close, frame, 0, min_face)
        for turn in sorted({*turns} - {0}):
            if not (glimpsed := _detect(glance, frame, turn, min_face)):
                continue
            # A face is often seen at a wrong turn too, with a lower score and useless landmarks.
            faces = without_repeats(faces + glimpsed)
            if close is not glance and _sure_among(glimpsed, faces) > _sure_among(upright, faces):
                faces = without_repeats(faces + _detect(close, frame, turn, min_face))
        return faces


def _sure_among(found: list[Face], kept: list[Face]) -> int:
    return sum(face.score >= SURE_SCORE and face in kept for face in found)


def _detect(detector: FaceDetector, frame: Array, turn: int, min_face: int) -> list[Face]:
    if not turn:
        return checked_faces(detector.detect(frame, min_face))
    turned = cv2.rotate(frame, _ROTATIONS[turn])
    return [face.turned_back(turn, turned.shape) for face in _detect(detector, turned, 0, min_face)]
