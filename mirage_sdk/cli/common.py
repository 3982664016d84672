"""Arguments and printing that several commands share."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

from mirage_sdk.backends.choose import BACKEND_NAMES
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.files import atomic_output
from mirage_sdk.protection.contract import Effort
from mirage_sdk.protector import Protector

Commands = Any  # argparse's class for a set of sub-commands is private


def add_command(commands: Commands, name: str, run: Any) -> argparse.ArgumentParser:
    """A sub-command that calls `run`, whose docstring is its help."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=run.__doc__, description=run.__doc__
    )
    parser.set_defaults(run=run)
    return parser


def add_protector_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of a Protector."""
    parser.add_argument(
        "--engine", help=f"{', '.join(BACKEND_NAMES)} or a model folder (default: the best present)"
    )
    parser.add_argument(
        "--strength", type=float, default=1.0, help="size of the change (default: 1)"
    )
    parser.add_argument(
        "--min-face",
        type=int,
        default=32,
        metavar="PX",
        help="smallest face to look for (default: 32)",
    )
    parser.add_argument(
        "--effort",
        choices=get_args(Effort),
        help="time to spend on each frame (default: thorough for files, realtime for live input)",
    )
    parser.add_argument("--detector", type=Path, metavar="YUNET.onnx", help="find faces with YuNet")


def make_protector(
    options: argparse.Namespace, usual_effort: Effort = "realtime", **more: Any
) -> Protector:
    """The Protector that `add_protector_arguments` describes."""
    detector = YuNetDetector(options.detector) if options.detector else None
    return Protector(
        more.pop("engine", options.engine),
        strength=options.strength,
        min_face=options.min_face,
        detector=detector,
        effort=options.effort or usual_effort,
        **more,
    )


def positive_int(text: str) -> int:
    """An argument type."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def json_path(text: str) -> Path:
    """An argument type. The suffix keeps a slip from writing a report over a photo."""
    if not text.lower().endswith(".json"):
        raise argparse.ArgumentTypeError("must end in .json")
    return Path(text)


def write_json(path: Path, value: object) -> None:
    """Write a report atomically."""
    with atomic_output(path) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n")


def printable(text: str) -> str:
    """Text with its control characters escaped, so that a file name cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def counted(number: int, noun: str) -> str:
    """As in "1 face" and "2 faces"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
