"""YuNet (Wu, Peng and Yu) as an alternative face detector."""

import os
import threading
from pathlib import Path

import cv2
import numpy as np

from mirage_sdk import hub
from mirage_sdk.arrays import Array
from mirage_sdk.errors import ModelError
from mirage_sdk.faces import Face, distinct_faces

_SMALLEST_FACE = 16
_NATIVE_SIDE = 640  # small frames are not shrunk: landmarks would suffer for little gain in speed
_LAST_LEVEL_SIDE = 256
_MARGIN = 32  # YuNet misses faces that touch the edge


class YuNetDetector:
    """Runs YuNet from `path`, or from Hugging Face when no path is given."""

    def __init__(self, path: str | os.PathLike[str] | None = None, threshold: float = 0.6) -> None:
        if path is None:
            path = hub.download("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")
        self._path, self._threshold = Path(path).absolute(), threshold
        self._lock = threading.Lock()
        try:
            self._network = cv2.FaceDetectorYN.create(str(self._path), "", (64, 64), threshold)
            self._network.detect(np.zeros((64, 64, 3), np.uint8))
        except cv2.error as error:
            raise ModelError(
                f"{path} is missing or is not YuNet. Pass face_detection_yunet_2023mar.onnx."
            ) from error

    def __reduce__(self) -> tuple[type, tuple[Path, float]]:
        return type(self), (self._path, self._threshold)

    def detect(self, frame: Array, min_face: int = 32) -> list[Face]:
        """Every face of `min_face` px or more in an HxWx3 uint8 BGR frame."""
        long_side = max(frame.shape[:2])
        scale = max(_SMALLEST_FACE / min_face, min(_NATIVE_SIDE / long_side, 1))
        faces = self._detect_at(frame, scale)
        while long_side * scale > _LAST_LEVEL_SIDE:
            scale /= 3
            faces += self._detect_at(frame, scale)
        return distinct_faces(faces, max_overlap=0.3)

    def _detect_at(self, frame: Array, scale: float) -> list[Face]:
        height, width = frame.shape[:2]
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        level = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        level = cv2.copyMakeBorder(level, _MARGIN, _MARGIN, _MARGIN, _MARGIN, cv2.BORDER_CONSTANT)
        with self._lock:
            self._network.setInputSize((level.shape[1], level.shape[0]))
            _, rows = self._network.detect(level)
        faces = []
        for row in () if rows is None else rows:
            row[2:4] += row[:2]
            points = (row[:14].reshape(7, 2) - _MARGIN + 0.5) * (width, height) / size - 0.5
            if (points[1] > points[0]).all():
                faces.append(Face(tuple(points[:2].ravel()), points[2:], float(row[14])))
        return faces
