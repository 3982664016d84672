"""Loads trained weights from a checkpoint or from an exported model folder."""

from pathlib import Path
from typing import Any, Literal

import onnx
import torch
from torch import Tensor, nn

from mirage_sdk.backends.model_folder import ModelFolder
from mirage_sdk.errors import ModelError
from mirage_train.checkpoint import Checkpoint, first_format_with
from mirage_train.networks.detector import Detector
from mirage_train.networks.generator import Generator
from mirage_train.presets import PRESETS

Part = Literal["generator", "detector"]


def read_weights(source: Path, part: Part) -> Checkpoint:
    """`source` is a checkpoint, a run's folder, or a model folder, which has no discriminator."""
    if (source / "checkpoint.pt").exists():
        source /= "checkpoint.pt"
    if not source.is_dir():
        checkpoint = Checkpoint.load(source)
        if (checkpoint.provenance["preset"] == "detector") != (part == "detector"):
            raise ModelError(f"{source} does not hold a {part}. Pass the {part}'s checkpoint.")
        return checkpoint
    folder = ModelFolder(source)
    state: dict[str, Tensor] = {}
    for graph in ("generator",) if part == "generator" else ("scanner", "locator"):
        prefix = "network." if part == "generator" else f"network.{graph}."
        model = onnx.load_from_string(folder.graph(graph, "fp32"))
        for each in model.graph.initializer:
            name = each.name.replace("network.", prefix, 1)
            state[name] = torch.tensor(onnx.numpy_helper.to_array(each))
    return Checkpoint(folder.manifest["provenance"][part], state)


def restore(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Load every weight of `module`. A graph also holds constants, and no batch counts."""
    for name in module.load_state_dict(state, strict=False).missing_keys:
        if not name.endswith("num_batches_tracked") and first_format_with(name) == 1:
            raise ModelError(f"The stored weights lack {name}: they are for another network.")


def load_network(source: Path, part: Part) -> tuple[nn.Module, dict[str, Any]]:
    """The trained network and its provenance."""
    checkpoint = read_weights(source, part)
    network = (
        Detector() if part == "detector" else Generator(PRESETS[checkpoint.provenance["preset"]])
    )
    restore(network, checkpoint.network_state())
    return network.eval(), checkpoint.provenance
