"""Quantises the scanner for CPUs. It only proposes faces, so landmarks keep their precision."""

import tempfile
from pathlib import Path

import cv2
import onnx
from onnxruntime import quantization

from mirage_sdk.arrays import Array
from mirage_sdk.backends.self_check import read_portrait

_SIDES = 32, 48, 64, 96, 128, 256  # which give the portrait's face every size that is scanned for


class _Portraits(quantization.CalibrationDataReader):  # type: ignore[misc]
    """The sample portrait as it is and in harsh light, to find each layer's range."""

    def __init__(self) -> None:
        grey = cv2.cvtColor(read_portrait(), cv2.COLOR_BGR2GRAY)
        self._views = (
            cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA)
            for each in (grey, cv2.convertScaleAbs(grey, alpha=1.6, beta=-60))
            for side in _SIDES
        )

    def get_next(self) -> dict[str, Array] | None:
        return next(({"grey": view[None, None]} for view in self._views), None)


def quantised(scanner: bytes) -> bytes:
    """The INT8 form of an FP32 graph whose batch norms are folded."""
    model = onnx.load_from_string(scanner)
    # With one input channel, the first layer is faster in FP32.
    first_layer = [
        next(node.name for node in model.graph.node if node.op_type == kind)
        for kind in ("Conv", "Relu")
    ]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "scanner.onnx"))
        quantization.quant_pre_process(path, path, skip_optimization=True, skip_symbolic_shape=True)
        quantization.quantize_static(
            path,
            path,
            _Portraits(),
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow on x86 CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=first_layer,
        )
        return path.read_bytes()
