"""`mirage evaluate`."""

import argparse
from pathlib import Path

import cv2

from mirage_sdk.cli import common
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.files import atomic_output


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "evaluate", run)
    add = parser.add_argument
    add("people", type=Path, help="a folder for each person, with two to four photos")
    add("--judges", nargs="+", type=Path, required=True, metavar="ONNX", help="recognizers")
    add(
        "--yunet",
        type=Path,
        metavar="ONNX",
        help="the adversary's detector (default: Hugging Face)",
    )
    add("-o", "--output", type=Path, required=True, help="a folder for the reports")
    add("--keys", type=common.positive_int, default=3, help="report the worst of this many keys")
    add("--limit", type=common.positive_int, metavar="PEOPLE", help="use only the first people")
    add("--also", nargs="+", default=[], metavar="EXPERIMENT", help="such as jpeg=50 or blur=1")
    common.add_protector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Measure how well recognizers still identify protected people."""
    from mirage_sdk.evaluation import report
    from mirage_sdk.evaluation.experiments import experiment
    from mirage_sdk.evaluation.protocol import evaluate, list_people

    cv2.setNumThreads(0)  # each core already has a photo
    experiments = {text: experiment(text) for text in options.also}
    judges = [Recognizer(path, threads=1) for path in options.judges]
    people = list_people(options.people)[: options.limit]
    protector, adversary = (
        common.make_protector(options, "thorough", threads=1),
        YuNetDetector(options.yunet),
    )
    figures, sheet = evaluate(protector, people, judges, adversary, options.keys, experiments)
    common.write_json(
        options.output / "report.json",
        figures | {"strength": options.strength, "effort": options.effort or "thorough"},
    )
    files = {
        "sheet.png": cv2.imencode(".png", sheet)[1].tobytes(),
        "report.html": report.page(figures, sheet).encode(errors="replace"),
    }
    for name, contents in files.items():
        with atomic_output(options.output / name) as partial:
            partial.write_bytes(contents)

    print(*report.summary(figures), sep="\n")
    for header, *rows in report.tables(figures):
        common.print_table(header, rows)
    print(common.printable(f"Look at {options.output / 'report.html'}"))
    return 0
