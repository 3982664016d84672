import cv2
import numpy as np
import onnx
import pytest

from helpers import PORTRAIT


@pytest.fixture(scope="session")
def recognizer(tmp_path_factory):
    """A small recognizer with random weights."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        tiny (float[N, 3, 112, 112] rgb) => (float[N, 128] embedding) {
            patches = Conv <strides = [28, 28]> (rgb, weight)
            bent = PRelu (patches, slope)
            embedding = Flatten (bent)
        }""")
    weight = np.random.default_rng(0).normal(0, 1e-3, (8, 3, 28, 28))
    weights = {
        "weight": weight - weight.mean((1, 2, 3), keepdims=True),
        "slope": np.full((8, 1, 1), 0.3),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(v), k) for k, v in weights.items()
    )
    onnx.save(model, path := tmp_path_factory.mktemp("recognizer") / "tiny.onnx")
    return path


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index in range(4):
        cv2.imwrite(
            str(folder / f"{index}.png"), np.roll(PORTRAIT, index, axis=2) // (1 + index % 2)
        )
    return folder
