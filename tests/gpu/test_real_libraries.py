"""What NVIDIA's own packages can confirm without a GPU."""

import inspect
import operator
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.backends.tensorrt import builder as tensorrt_builder
from mirage_sdk.backends.tensorrt import cuda
from mirage_sdk.backends.tensorrt import runtime as tensorrt_runtime
from mirage_sdk.errors import BackendError

# The class of each variable through which the source calls TensorRT.
CLASSES = {
    "tensorrt": "",
    "builder": "Builder.",
    "parser": "OnnxParser.",
    "config": "IBuilderConfig.",
    "shapes": "IOptimizationProfile.",
    "cache": "ITimingCache.",
    "runtime": "Runtime.",
    "engine": "ICudaEngine.",
    "context": "IExecutionContext.",
}
STUB_SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL
createInferRuntime_INTERNAL
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry
getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"""


@pytest.mark.parametrize("network", ModelFolder(SHIPPED).networks)
def test_the_builder_builds_each_shipped_graph_in_fp16(network):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    graph = (SHIPPED / f"{network}.fp16.onnx").read_bytes()
    plan, _ = tensorrt_builder.build_plan(tensorrt, network, graph, b"")
    assert len(plan) > len(graph) / 2
    with pytest.raises(BackendError, match="cannot read"):
        tensorrt_builder.build_plan(tensorrt, network, b"not a graph", b"")


@pytest.mark.parametrize("major", ["10", "11"])
def test_each_tensorrt_name_exists_in_the_real_bindings(major, tmp_path):
    if "MIRAGE_TENSORRT_BINDINGS" not in os.environ:
        pytest.skip("needs the bindings that .ci/run downloads")
    source = inspect.getsource(tensorrt_builder) + inspect.getsource(tensorrt_runtime)
    source = re.sub(r"(?m)^from .*", "", source)  # our own package is named tensorrt too
    uses = re.findall(rf"\b_?({'|'.join(CLASSES)})\.(\w[\w.]*)", source)
    names = {CLASSES[variable] + name for variable, name in uses} - {
        "Runtime.append",
        "Runtime.clear",
    }
    assert len(names) > 25
    # The bindings import once libraries of the right names export these symbols.
    (tmp_path / "stub.c").write_text(
        "".join(f"void *{name}() {{ return 0; }}" for name in STUB_SYMBOLS.split())
    )
    for library in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        subprocess.run(
            ["cc", "-shared", "-o", f"lib{library}.so.{major}", "stub.c"], cwd=tmp_path, check=True
        )
    code = "import operator, tensorrt_bindings as t; print(t.__version__);"
    code += f"operator.attrgetter(*{sorted(names)})(t)"
    bindings = Path(os.environ["MIRAGE_TENSORRT_BINDINGS"], major)
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(bindings)}
    assert subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    ).startswith(major)


def test_each_driver_name_exists_in_cuda_bindings():
    driver = pytest.importorskip("cuda.bindings.driver")
    names = set(re.findall(r"driver\.(\w[\w.]*)", inspect.getsource(cuda)))
    assert len(names) > 20
    assert len(operator.attrgetter(*names)(driver)) == len(names)
