"""A face recognizer given as an ONNX file, for measuring protection."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from mirage_sdk.arrays import Array
from mirage_sdk.errors import ModelError
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, CROP_SIZE, align, cut


class Recognizer:
    """An ONNX graph from Nx3xHxW float RGB in 0..255 to an embedding.

    A JSON file of the same name may give its input `size` (width, height) and where the five
    `landmarks` belong. Without one, the input is the 112 px ArcFace crop.
    """

    def __init__(self, path: str | os.PathLike[str], threads: int = 0) -> None:
        self.path = Path(path)
        self.name = self.path.stem
        self.size, self.template = (CROP_SIZE, CROP_SIZE), CROP_LANDMARKS
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            if (layout_path := self.path.with_suffix(".json")).exists():
                layout = json.loads(layout_path.read_bytes())
                self.size = int(layout["size"][0]), int(layout["size"][1])
                self.template = np.asarray_chkfinite(layout["landmarks"], float).reshape(5, 2)
            self._session = onnxruntime.InferenceSession(
                self.path.read_bytes(), options, providers=["CPUExecutionProvider"]
            )
            self.embed([np.zeros((self.size[1], self.size[0], 3), np.uint8)])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(
                f"{path} is not a usable recognizer ({error!r}). Pass an ONNX graph from "
                "Nx3xHxW RGB to an embedding, with its `size` and `landmarks` in a JSON file "
                "of the same name."
            ) from error

    def crop(self, frame: Array, landmarks: Array) -> Array:
        """The face, aligned as this recognizer expects."""
        return cut(frame, align(landmarks, self.template), self.size)

    def embed(self, crops: Sequence[Array]) -> Array:
        """Raw embeddings, a row for each aligned uint8 BGR crop."""
        name = self._session.get_inputs()[0].name
        rows = []
        for crop in crops:  # one at a time stays in the CPU's cache, and suits fixed-batch graphs
            rgb = np.ascontiguousarray(crop.transpose(2, 0, 1)[None, ::-1], dtype=np.float32)
            rows.append(self._session.run(None, {name: rgb})[0].ravel())
        return np.stack(rows)


def similarities(probes: Array, gallery: Array) -> Array:
    """The cosine of every probe with every gallery embedding."""
    probes, gallery = (
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in (probes, gallery)
    )
    cosines: Array = probes @ gallery.T
    return cosines
