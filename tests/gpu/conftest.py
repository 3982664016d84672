import sys

import pytest
from fake_gpu import Driver, TensorRt

from mirage_sdk.backends.contract import INPUT_NAMES
from mirage_sdk.backends.tensorrt import engines
from mirage_sdk.backends.tensorrt.builder import profile


@pytest.fixture
def fake(monkeypatch):
    library = TensorRt(Driver())

    def build_plan(tensorrt, network, graph, timings):
        shapes = dict(zip(INPUT_NAMES[network], zip(*profile(network), strict=True), strict=True))
        return tensorrt.build_plan(shapes, graph, timings)

    monkeypatch.setitem(sys.modules, "tensorrt", library)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", library.driver)
    monkeypatch.setattr(engines, "build_plan", build_plan)
    return library
