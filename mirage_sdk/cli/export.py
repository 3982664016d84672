"""`mirage export`."""

import argparse
from pathlib import Path

from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.cli import common


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "export", run)
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new folder")
    for part in ("generator", "detector"):
        parser.add_argument(
            f"--{part}",
            type=Path,
            default=SHIPPED,
            help="a run's folder, a checkpoint or a model folder (default: the shipped weights)",
        )
    parser.add_argument(
        "--guide",
        nargs="+",
        type=Path,
        default=[SHIPPED],
        help="as those, or one or more recognizers (.onnx) to protect against",
    )


def run(options: argparse.Namespace) -> int:
    """Write trained networks as a model folder of ONNX graphs, checked against PyTorch."""
    from mirage_export.onnx_folder import export

    differences = export(options.output, options.generator, options.detector, options.guide)
    rows = [(*form, f"{difference:.2g}") for form, difference in differences.items()]
    common.print_table(("network", "precision", "largest difference from PyTorch"), rows)
    print(common.printable(f"Wrote {options.output}"))
    return 0
