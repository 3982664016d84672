"""`mirage demo`."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.cli import common
from mirage_sdk.errors import InputError, ModelError
from mirage_sdk.files import atomic_output

_DEFAULT_OUTPUT = Path("mirage_demo.png")


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "demo", run)
    parser.add_argument("-o", "--output", type=Path, default=_DEFAULT_OUTPUT, help="a .png or .jpg")
    parser.add_argument("--key", help="selects the change (default: random)")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output")
    common.add_protector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Protect a public-domain portrait and write a before/after picture."""
    output = options.output
    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{output} must end in .png or .jpg.")
    if output.exists() and output != _DEFAULT_OUTPUT and not options.overwrite:
        raise InputError(f"{output} exists. Choose another output, or pass --overwrite.")
    before = read_portrait()
    after, faces = common.make_protector(options, "thorough", key=options.key).process(before)
    if not faces:
        raise ModelError("No face was found in the portrait. Check --min-face and --engine.")
    pair = cv2.resize(
        np.hstack([before, after]), None, fx=1.5, fy=1.5, interpolation=cv2.INTER_CUBIC
    )
    with atomic_output(output) as partial:
        partial.write_bytes(cv2.imencode(output.suffix, pair)[1].tobytes())
    print(
        common.printable(
            f"Altered {common.counted(len(faces), 'face')}. Before and after: {output}"
        )
    )
    return 0
