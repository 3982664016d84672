"""`mirage verify`."""

import argparse
from pathlib import Path

from mirage_sdk import hub
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.cli import common
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation.recognizer import Recognizer

_SFACE = "opencv/face_recognition_sface", "face_recognition_sface_2021dec.onnx"
_SFACE_THRESHOLD = 0.363  # as OpenCV publishes it


def register(commands: common.Commands) -> None:
    """Add the command."""
    add = common.add_command(commands, "verify", run).add_argument
    add("original", type=Path, help="a photo")
    add("protected", type=Path, help="its protected copy, which may have been resized")
    add("--recognizer", type=Path, metavar="ONNX", help="default: SFace, from Hugging Face")
    add("--threshold", type=float, help=f"the cosine of a match (for SFace, {_SFACE_THRESHOLD})")
    add("--detector", type=Path, metavar="YUNET.onnx", help="also look for faces with YuNet")


def run(options: argparse.Namespace) -> int:
    """Tell whether a recognizer still matches each face of a protected photo."""
    from mirage_sdk.evaluation.photos import read_still
    from mirage_sdk.evaluation.verification import compare

    if (threshold := options.threshold) is not None and not -1 < threshold < 1:
        raise InputError(f"--threshold is a cosine, between -1 and 1; got {threshold}.")
    original, protected = read_still(options.original), read_still(options.protected)
    recognizer = Recognizer(options.recognizer or hub.download(*_SFACE))
    detectors = [None, YuNetDetector(options.detector)] if options.detector else [None]
    backend = open_backend(None)
    finders = [Finder(backend, detector) for detector in detectors]
    if not (found := compare(original, protected, recognizer, finders)):
        raise InputError(f"No face was found in {options.original}, so nothing was checked.")
    if threshold is None and "sface" in recognizer.name.lower().replace("-", "_").split("_"):
        threshold = _SFACE_THRESHOLD
    verdicts = [
        "unknown" if threshold is None else "yes" if cosine >= threshold else "no"
        for _, cosine in found
    ]
    rows = [
        (" ".join(str(round(edge)) for edge in face.box), f"{cosine:.2f}", verdict)
        for (face, cosine), verdict in zip(found, verdicts, strict=True)
    ]
    common.print_table(("face (x1 y1 x2 y2)", "cosine", "still matches"), rows)
    if threshold is None:
        raise InputError(
            f"The cosine at which {recognizer.name} matches is not known. Pass it as --threshold; "
            "`mirage evaluate` measures it."
        )
    print(
        f"{common.printable(recognizer.name)} matches {verdicts.count('yes')} of the "
        f"{common.counted(len(found), 'face')} found, at a cosine of {threshold:g}."
    )
    return int("yes" in verdicts)
