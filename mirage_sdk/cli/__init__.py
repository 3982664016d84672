"""The `mirage` command. Its modules only parse arguments and print."""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version

from mirage_sdk.cli import (
    bench,
    build_engine,
    demo,
    doctor,
    evaluate,
    export,
    protect,
    train,
    verify,
)
from mirage_sdk.cli.common import printable
from mirage_sdk.errors import MirageError

_EXTRA_OF_MODULE = {
    "torch": "train",
    "onnx": "train",
    "safetensors": "train",
    "onnxscript": "export",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="mirage",
        description="Change faces so that people still recognise them and models do so less.",
    )
    parser.add_argument("--version", action="version", version=f"mirage {version('mirage-sdk')}")
    commands = parser.add_subparsers(dest="command", required=True)
    for module in (protect, verify, demo, doctor, bench, evaluate, train, export, build_engine):
        module.register(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (MirageError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_OF_MODULE.get(str(error.name))) is None:
            raise
        extra = "export" if options.command == "export" else extra
        message = f'{options.command} needs {error.name}. In a clone: pip install ".[{extra}]"'
    except KeyboardInterrupt:
        print("mirage: interrupted", file=sys.stderr)
        return 130
    print(f"mirage: {printable(message)}", file=sys.stderr)
    return 1
