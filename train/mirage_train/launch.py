"""`mirage train`: builds the task that a recipe describes, and trains it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.protector import Protector
from mirage_train.checkpoint import Checkpoint
from mirage_train.data.faces import FaceData
from mirage_train.data.scenes import load_scenes
from mirage_train.loop import Run, one_process_first, processes, train
from mirage_train.presets import PRESETS
from mirage_train.tasks.base import Task
from mirage_train.tasks.detector import DetectorTask
from mirage_train.tasks.generator import GeneratorTask
from mirage_train.tasks.guide import GuideTask
from mirage_train.weights import read_weights, restore


@dataclass(frozen=True)
class Recipe:
    """What to train, and on what. docs/training.md describes each field."""

    folders: Sequence[Path]
    preset: str = "release"
    surrogates: Sequence[Path] = ()
    init: Path | None = None
    device: str | None = None
    batch: int | None = None
    yunet: Path | None = None
    vgg: Path | None = None
    cache: Path | None = None
    study: int | None = None


def launch(recipe: Recipe, run: Run) -> Checkpoint:
    """Train, alone or as one process of a `torchrun`, and return the last checkpoint."""
    if recipe.preset != "detector" and not recipe.surrogates:
        raise InputError("Name the recognizers to train against with --surrogates A.onnx B.onnx.")
    if recipe.batch is not None and recipe.batch % 2:
        raise InputError("--batch must be even: faces are trained in pairs that share a key.")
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
    data = FaceData(recipe.folders, yunet or Protector("cpu"), cache)
    if recipe.preset == "guide":
        return GuideTask(data, recognizers, device)
    preset = PRESETS[recipe.preset]
    if recipe.study is not None and preset.study_images:
        preset = replace(preset, study_images=recipe.study)
    return GeneratorTask(preset, data, recognizers, device, recipe.vgg)


def _start_from(source: Path, task: Task, provenance: dict[str, Any]) -> None:
    start = read_weights(source, "detector" if isinstance(task, DetectorTask) else "generator")
    restore(task.network, start.network_state())
    origin = start.provenance
    # The rest is tied to the preset and surrogates that it was trained with.
    if all(origin.get(name) == provenance.get(name) for name in ("preset", "surrogates")):
        task.load_state_dict(start.state, strict=False)
    provenance["images_seen"] = origin["images_seen"]
    provenance["started_from"] = origin
