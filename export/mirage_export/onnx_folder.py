"""`mirage export`: trained networks to a checked, versioned model folder."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn

from mirage_export.graphs import OPSET, Deployed, to_onnx
from mirage_export.guide_recognizer import write_recognizer
from mirage_export.int8 import quantised
from mirage_sdk.arrays import Array
from mirage_sdk.backends import self_check
from mirage_sdk.backends.contract import Network
from mirage_sdk.backends.model_folder import MANIFEST, SHIPPED, ModelFolder, Precision
from mirage_sdk.backends.onnx_runtime import OnnxRuntimeBackend
from mirage_sdk.errors import InputError, ModelError
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.files import atomic_folder
from mirage_train.networks.generator import Generator
from mirage_train.networks.guide import Guide
from mirage_train.networks.step import Panel, Step
from mirage_train.networks.surrogate import Surrogate
from mirage_train.weights import load_network


def load_panel(sources: Sequence[Path]) -> tuple[Panel, dict[str, Any]]:
    """The guide and its provenance, from recognizers' ONNX files or from one training run."""
    if all(path.suffix.lower() == ".onnx" for path in sources):
        members = [Surrogate(Recognizer(path), compact=True) for path in sources]
        return Panel(members), {"recognizers": [path.stem for path in sources]}
    if len(sources) > 1:
        raise InputError("--guide takes one run, checkpoint or model folder, or .onnx files alone.")
    guide, origin = load_network(sources[0], "guide")
    assert isinstance(guide, Guide)
    with tempfile.TemporaryDirectory() as folder:
        write_recognizer(guide, path := Path(folder, "guide.onnx"))
        return Panel([Surrogate(Recognizer(path), compact=True)]), origin


def load_networks(
    generator: Path, detector: Path, guide: Sequence[Path] = ()
) -> tuple[dict[Network, nn.Module], dict[str, Any]]:
    """The PyTorch network behind each graph, and where they came from."""
    network, generator_origin = load_network(generator, "generator")
    stages, detector_origin = load_network(detector, "detector")
    assert isinstance(network, Generator)
    guided = network.shape.output == "fields"
    networks: dict[Network, nn.Module] = {
        "scanner": stages.get_submodule("scanner"),
        "locator": stages.get_submodule("locator"),
    }
    networks["field_generator" if guided else "generator"] = network
    origins = {"generator": generator_origin, "detector": detector_origin}
    if guide and not guided:
        raise InputError(
            f"The generator in {generator} gives a finished change, which no guide can refine. "
            "Leave out --guide, or use a generator of the current `release` preset."
        )
    if guide:
        panel, origins["guide"] = load_panel(guide)
        networks |= {"guide": panel, "step": Step(network.fields, panel)}
    return networks, origins


def export(
    output: Path,
    generator: Path = SHIPPED,
    detector: Path = SHIPPED,
    guide: Sequence[Path] = (SHIPPED,),
) -> dict[tuple[Network, Precision], float]:
    """Write the new folder `output`, and return each traced graph's difference from PyTorch.

    Each network comes from a checkpoint, a run's folder or a model folder. `guide` may instead
    list recognizers. A model folder's guide and step are copied as they are.
    """
    ready_made = len(guide) == 1 and (guide[0] / MANIFEST).exists()
    networks, origins = load_networks(generator, detector, () if ready_made else guide)
    (shape,) = (each.shape for each in networks.values() if isinstance(each, Generator))
    graphs: dict[str, bytes] = {}
    if ready_made and (shape.looks or guide[0] != SHIPPED):
        source = ModelFolder(guide[0])
        if not shape.looks or "step" not in source.networks:
            raise ModelError(f"Either {guide[0]} has no guide, or {generator} can use none.")
        if source.manifest["generator_shape"]["looks"] != json.loads(
            json.dumps(asdict(shape.looks))
        ):
            raise ModelError(
                f"The step in {guide[0]} was made for other limits than the generator in "
                f"{generator}. Pass the guide's checkpoint as --guide."
            )
        names = (x for x in source.hashes if x.startswith(("guide.fp", "step.fp")))
        graphs = {name: source.read(name) for name in names}
        origins["guide"] = source.manifest["provenance"]["guide"]

    def in_pytorch(network: Network, *inputs: Array) -> Array:
        output: Array = Deployed(networks[network])(*map(torch.from_numpy, inputs)).numpy()
        return output

    def graph(name: Network, precision: Precision) -> bytes:
        traced = to_onnx(name, Deployed(networks[name], precision), self_check.probe_inputs(name))
        return quantised(traced) if precision == "int8" else traced

    forms: dict[Precision, list[Network]] = {"fp32": [*networks], "fp16": [*networks]}
    forms["int8"] = ["scanner"]
    tools = {name: version(name) for name in ("mirage-sdk", "torch", "onnx")}
    details = {
        "opset": OPSET,
        "generator_shape": asdict(shape),
        "provenance": origins | {"exported_with": tools},
    }
    with atomic_folder(output) as partial:
        for precision, traced in forms.items():
            graphs |= {ModelFolder.graph_name(x, precision): graph(x, precision) for x in traced}
        folder = ModelFolder.write(partial, graphs, details)
        differences: dict[tuple[Network, Precision], float] = {}
        for precision in get_args(Precision):
            backend = OnnxRuntimeBackend(folder, "cpu", precision)
            found = self_check.compare(backend, in_pytorch, precision, forms[precision])
            differences |= {(name, precision): each for name, each in found.items()}
    return differences
