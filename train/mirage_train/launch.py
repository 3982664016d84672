"""`mirage train`: builds the task that a recipe describes, and trains it."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mirage_sdk.detection.builtin import BuiltinDetector
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.preset_names import PresetName
from mirage_train.checkpoint import Checkpoint
from mirage_train.data.faces import FaceData
from mirage_train.data.scenes import load_scenes
from mirage_train.loop import Run, one_process_first, processes, train
from mirage_train.presets import PRESETS
from mirage_train.tasks.base import Task
from mirage_train.tasks.detector import DetectorTask
from mirage_train.tasks.generator import PaperTask, ReleaseTask
from mirage_train.tasks.guide import GuideTask
from mirage_train.weights import part_trained_by, read_weights, restore

_HEADS = "flow.", "tint."


@dataclass(frozen=True)
class Recipe:
    """What to train, and on what. docs/training.md describes each field."""

    folders: Sequence[Path]
    preset: PresetName = "release"
    surrogates: Sequence[Path] = ()
    init: Path | None = None
    device: str | None = None
    batch: int | None = None
    yunet: Path | None = None
    vgg: Path | None = None
    cache: Path | None = None
    encoder_images: int | None = None


def launch(recipe: Recipe, run: Run) -> Checkpoint:
    """Train, alone or as one process of a `torchrun`, and return the last checkpoint."""
    if recipe.preset != "detector" and not recipe.surrogates:
        raise InputError("Name the recognizers to train against with --surrogates A.onnx B.onnx.")
    if recipe.batch is not None and recipe.batch < 2:
        raise InputError("--batch must be 2 or more: batch norms need faces to compare.")
    provenance: dict[str, Any] = {
        "preset": recipe.preset,
        "data": [folder.resolve().name for folder in recipe.folders],
    }
    if recipe.preset != "detector":
        provenance["surrogates"] = list(dict.fromkeys(path.stem for path in recipe.surrogates))
    torch.manual_seed(run.seed)
    with processes(recipe.device) as device:
        with one_process_first():  # which fills the cache for the others
            task = _build_task(recipe, device, recipe.cache or run.folder / "cache")
        task.batch_size = recipe.batch or task.batch_size
        provenance["settings"] = {
            "images": run.images,
            "batch": task.batch_size,
            "processes": int(os.environ.get("WORLD_SIZE", 1)),
            "learning_rate": run.learning_rate,
            "seed": run.seed,
            "encoder_images": recipe.encoder_images,
            "init": recipe.init and recipe.init.name,
            "yunet": recipe.yunet is not None,
        }
        if preset := PRESETS.get(recipe.preset):
            provenance["settings"]["weights"] = dict(preset.weights)
        provenance["commit"] = _commit()
        if recipe.init is not None:
            _start_from(recipe.init, task, provenance)
        return train(task, run, provenance)


def _build_task(recipe: Recipe, device: torch.device, cache: Path) -> Task:
    yunet = YuNetDetector(recipe.yunet) if recipe.yunet else None
    if recipe.preset == "detector":
        return DetectorTask(
            [load_scenes(folder, yunet, cache) for folder in recipe.folders], device
        )
    recognizers = [Recognizer(path) for path in recipe.surrogates]
    data = FaceData(recipe.folders, yunet or BuiltinDetector(), cache)
    if recipe.preset == "guide":
        return GuideTask(data, recognizers, device)
    preset = PRESETS[recipe.preset]
    if preset.shape.output == "rgb":
        return PaperTask(preset, data, recognizers, device, recipe.vgg)
    if recipe.encoder_images is not None:
        preset = replace(preset, encoder_images=recipe.encoder_images)
    return ReleaseTask(preset, data, recognizers, device)


def _commit() -> str | None:
    """Of the clone that this code runs from, if it does, with "-dirty" if that has changes."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None


def _start_from(source: Path, task: Task, provenance: dict[str, Any]) -> None:
    start = read_weights(source, part_trained_by(provenance["preset"]))
    weights, origin = start.network_state(), start.provenance
    if start.shape.get("output") != task.network_shape().get("output"):
        # Generators share all but their last layer, which starts by changing nothing.
        fresh = task.network.state_dict()
        weights = {name: x for name, x in fresh.items() if name.startswith(_HEADS)} | weights
    restore(task.network, weights)
    # The rest is tied to the preset and surrogates that it was trained with.
    ours, theirs = (each.get("surrogates", []) for each in (provenance, origin))
    if origin["preset"] == provenance["preset"] and theirs[: len(ours)] == ours:
        task.load_state_dict(start.state, strict=False)
    provenance["images_seen"] = origin["images_seen"]
    provenance["started_from"] = {k: v for k, v in origin.items() if k != "started_from"}
