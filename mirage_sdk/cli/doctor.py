"""`mirage doctor`."""

import argparse

from mirage_sdk.cli import common
from mirage_sdk.diagnostics.doctor import diagnose


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "doctor", run)
    parser.add_argument("--engine", help="a backend or model folder (default: the best present)")


def run(options: argparse.Namespace) -> int:
    """Show versions, devices and the backend in use, and check that it works."""
    facts, problems = diagnose(options.engine)
    common.print_table(("item", "found"), facts.items())
    for problem in problems:
        print(common.printable(f"Problem: {problem}"))
    return int(bool(problems))
