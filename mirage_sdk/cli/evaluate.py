"""`mirage evaluate`."""

import argparse
from pathlib import Path

import cv2

from mirage_sdk.cli import common
from mirage_sdk.files import atomic_output
from mirage_sdk.recognizer import Recognizer
from mirage_sdk.yunet import YuNetDetector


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
    add("-o", "--output", type=Path, required=True, help="a folder for report.json and sheet.png")
    add("--keys", type=common.positive_int, default=3, help="report the worst of this many keys")
    add("--limit", type=common.positive_int, metavar="PEOPLE", help="use only the first people")
    common.add_protector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Measure how well recognizers still identify protected people."""
    from mirage_train.evaluation import evaluate, list_people

    judges = [Recognizer(path) for path in options.judges]
    people = list_people(options.people)[: options.limit]
    protector, adversary = common.make_protector(options), YuNetDetector(options.yunet)
    report, sheet = evaluate(protector, people, judges, adversary, options.keys)
    common.write_json(options.output / "report.json", report | {"strength": options.strength})
    with atomic_output(options.output / "sheet.png") as partial:
        partial.write_bytes(cv2.imencode(".png", sheet)[1].tobytes())

    modes = ("clean", "reactive", "proactive", "linked")
    rows = [
        (
            name,
            *(f"{scores[mode]['rank1']:.1%} / {scores[mode]['tar']:.1%}" for mode in modes),
            "-" if scores["share"] is None else f"{scores['share']:.2f}",
        )
        for name, scores in report["judges"].items()
    ]
    print(f"{report['people']} people, {report['probes']} probes, worst of {options.keys} keys")
    common.print_table(("rank-1 / TAR at FAR 0.001", *modes, "share"), rows)
    print(
        f"PSNR {report['psnr']:.2f} dB, SSIM {report['ssim']:.3f}, "
        f"shared pattern {report['shared_pattern']:.3f}, "
        f"cosine between keys {report['cosine_between_keys']:.2f}, "
        f"face found in {report['face_found']:.1%}"
    )
    print(common.printable(f"Look at {options.output / 'sheet.png'}"))
    return 0
