"""`mirage build-engine`."""

import argparse
from pathlib import Path

from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.backends.tensorrt.engines import build_engine
from mirage_sdk.cli import common


def register(commands: common.Commands) -> None:
    """Add the command."""
    add = common.add_command(commands, "build-engine", run).add_argument
    add("--model", type=Path, default=SHIPPED, help="a model folder (default: the shipped one)")
    add("-o", "--output", type=Path, help="a new folder (default: the cache, used automatically)")


def run(options: argparse.Namespace) -> int:
    """Build TensorRT FP16 engines for this GPU, and check them against the CPU."""
    print(common.printable(f"The engines are in {build_engine(options.model, options.output)}"))
    return 0
