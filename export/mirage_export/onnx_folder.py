"""`mirage export`: trained networks to a checked, versioned model folder."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import torch

from mirage_export.graphs import OPSET, Deployed, to_onnx
from mirage_export.int8 import quantised
from mirage_sdk.arrays import Array
from mirage_sdk.backends import self_check
from mirage_sdk.backends.contract import Network
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder, Precision
from mirage_sdk.backends.onnx_runtime import OnnxRuntimeBackend
from mirage_sdk.files import atomic_folder
from mirage_train.weights import load_network


def load_networks(
    generator: Path, detector: Path
) -> tuple[dict[Network, torch.nn.Module], dict[str, Any]]:
    """The PyTorch network behind each graph, and where they came from."""
    generator_network, generator_origin = load_network(generator, "generator")
    stages, detector_origin = load_network(detector, "detector")
    networks: dict[Network, torch.nn.Module] = {
        "scanner": stages.get_submodule("scanner"),
        "locator": stages.get_submodule("locator"),
        "generator": generator_network,
    }
    return networks, {"generator": generator_origin, "detector": detector_origin}


def export(
    output: Path, generator: Path = SHIPPED, detector: Path = SHIPPED
) -> dict[tuple[Network, Precision], float]:
    """Write the new folder `output`, and return each graph's largest difference from PyTorch.

    `generator` and `detector` are each a checkpoint, a run's folder or a model folder.
    """
    networks, origins = load_networks(generator, detector)

    def in_pytorch(network: Network, *inputs: Array) -> Array:
        output: Array = Deployed(networks[network])(*map(torch.from_numpy, inputs)).numpy()
        return output

    forms: list[tuple[Network, Precision]] = [
        (name, precision)
        for precision in get_args(Precision)
        for name in networks
        if precision != "int8" or name == "scanner"
    ]

    def graph(name: Network, precision: Precision) -> bytes:
        traced = to_onnx(name, Deployed(networks[name], precision), self_check.probe_inputs(name))
        return quantised(traced) if precision == "int8" else traced

    details = {
        "opset": OPSET,
        "provenance": {
            **origins,
            "exported_with": {name: version(name) for name in ("mirage-sdk", "torch", "onnx")},
        },
    }
    with atomic_folder(output) as partial:
        graphs = {ModelFolder.graph_name(*form): graph(*form) for form in forms}
        folder = ModelFolder.write(partial, graphs, details)
        differences = {
            each: self_check.compare(OnnxRuntimeBackend(folder, "cpu", each), in_pytorch, each)
            for each in get_args(Precision)
        }
    return {(name, precision): differences[precision][name] for name, precision in forms}
