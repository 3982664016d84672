"""`mirage train`."""

import argparse
import os
from pathlib import Path
from typing import get_args

from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.cli import common
from mirage_sdk.preset_names import PresetName


def register(commands: common.Commands) -> None:
    """Add the command."""
    add = common.add_command(commands, "train", run).add_argument
    add("folders", nargs="+", type=Path, metavar="PHOTOS", help="folders of photos with faces")
    add("-o", "--output", type=Path, required=True, help="the run's folder; resumed if it exists")
    add(
        "--preset",
        choices=get_args(PresetName),
        default="release",
        help="what to train",
    )
    add(
        "--surrogates",
        nargs="+",
        type=Path,
        default=[],
        metavar="ONNX",
        help="recognizers to fool, or the guide's teachers",
    )
    add(
        "--init",
        type=lambda text: SHIPPED if text == "shipped" else Path(text),
        help="start from `shipped`, a checkpoint or a model folder",
    )
    add("--images", type=common.positive_int, default=300_000, help="length of the schedule")
    add("--minutes", type=float, help="stop after this long; the same command resumes")
    add("--save-every", type=float, default=120, metavar="SECONDS", help="checkpoint and sheet")
    add("--device", choices=("cpu", "cuda"), help="default: cuda if there is one")
    add("--batch", type=common.positive_int, help="for each process (default: 32; the generator 8)")
    add("--learning-rate", type=float, default=1.0, metavar="FACTOR", help="scales the preset's")
    add(
        "--encoder-images",
        "--study",
        type=int,
        metavar="IMAGES",
        help="of a new release run: for the encoder alone",
    )
    add("--seed", type=int, default=0)
    add("--yunet", type=Path, metavar="ONNX", help="find faces in the photos with YuNet")
    add("--vgg", type=Path, help="VGG-16 for the paper preset (default: from Hugging Face)")
    add("--cache", type=Path, help="for aligned faces and embeddings (default: in the run)")


def run(options: argparse.Namespace) -> int:
    """Train the generator, the guide or the detector."""
    from mirage_train.launch import Recipe, launch
    from mirage_train.loop import Run

    schedule = Run(
        options.output,
        options.images,
        options.minutes,
        options.save_every,
        options.seed,
        options.learning_rate,
    )
    recipe = Recipe(**{name: getattr(options, name) for name in Recipe.__dataclass_fields__})
    seen = launch(recipe, schedule).images_seen
    if os.environ.get("RANK", "0") == "0":
        state = "Finished" if seen >= options.images else "Stopped; the same command resumes"
        print(common.printable(f"{state}. {seen} images seen; the run is in {options.output}"))
    return 0
