"""Loads trained weights from a checkpoint or from an exported model folder."""

from pathlib import Path
from typing import Any, Literal

import onnx
import torch
from torch import Tensor, nn

from mirage_sdk.backends.model_folder import ModelFolder
from mirage_sdk.errors import ModelError
from mirage_train.checkpoint import Checkpoint
from mirage_train.migration import migrated
from mirage_train.networks.detector import Detector
from mirage_train.networks.generator import Generator, GeneratorShape
from mirage_train.networks.guide import Guide, GuideShape

Part = Literal["generator", "guide", "detector"]


def part_trained_by(preset: str) -> Part:
    """Every other preset trains the generator."""
    return "guide" if preset == "guide" else "detector" if preset == "detector" else "generator"


def read_weights(source: Path, part: Part) -> Checkpoint:
    """`source` is a checkpoint, a run's folder, or a model folder, which has the network alone."""
    if (source / "checkpoint.pt").exists():
        source /= "checkpoint.pt"
    if source.is_dir():
        return _from_folder(ModelFolder(source), part)
    checkpoint = Checkpoint.load(source)
    if part_trained_by(checkpoint.provenance["preset"]) != part:
        raise ModelError(f"{source} does not hold a {part}. Pass the {part}'s checkpoint.")
    return checkpoint


def _from_folder(folder: ModelFolder, part: Part) -> Checkpoint:
    if part == "guide":
        raise ModelError(
            f"{folder.path} holds its guide with the batch norms folded in, which cannot be "
            "trained on. Pass a checkpoint, such as a clone's checkpoints/guide.pt."
        )
    state: dict[str, Tensor] = {}
    for graph in folder.networks[2:3] if part == "generator" else folder.networks[:2]:
        prefix = "network." if part == "generator" else f"network.{graph}."
        for each in onnx.load_from_string(folder.graph(graph, "fp32")).graph.initializer:
            name = each.name.replace("network.", prefix, 1)
            state[name] = torch.tensor(onnx.numpy_helper.to_array(each))
    stored = {"provenance": folder.manifest["provenance"][part], "state": state}
    if part == "detector":
        return Checkpoint(**stored)
    if "generator_shape" not in folder.manifest:
        return Checkpoint(**migrated(stored, version=1))
    return Checkpoint(**stored, shape=folder.manifest["generator_shape"])


def restore(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Load every weight of `module`. A graph also holds constants, and no batch counts."""
    for name in module.load_state_dict(state, strict=False).missing_keys:
        if not name.endswith("num_batches_tracked"):
            raise ModelError(f"The stored weights lack {name}: they are for another network.")


def load_network(source: Path, part: Part) -> tuple[nn.Module, dict[str, Any]]:
    """The trained network, in the form that was stored with it, and its provenance."""
    checkpoint = read_weights(source, part)
    network: nn.Module
    if part == "generator":
        network = Generator(GeneratorShape.from_stored(checkpoint.shape))
    else:
        network = Guide(GuideShape(**checkpoint.shape)) if part == "guide" else Detector()
    restore(network, checkpoint.network_state())
    return network.eval(), checkpoint.provenance
