"""Finds out what is installed, and whether the backend in use works."""

import platform
import re
from contextlib import closing, suppress
from importlib import metadata

import cv2
import numpy as np
import onnxruntime

from mirage_sdk.backends import self_check
from mirage_sdk.backends.choose import Engine
from mirage_sdk.backends.tensorrt.cuda import Gpu, require
from mirage_sdk.errors import MirageError
from mirage_sdk.protector import Protector

# Packages of one family install the same files over each other.
_FAMILIES = {
    "ONNX Runtime": r"onnxruntime(-(gpu|openvino|directml|qnn|rocm))?",
    "OpenCV": r"opencv(-contrib)?-python(-headless)?",
}


def clashes(packages: set[str]) -> list[str]:
    """A message for each family of which more than one package is installed."""
    families = {
        family: sorted(name for name in packages if re.fullmatch(pattern, name))
        for family, pattern in _FAMILIES.items()
    }
    return [
        f"{family} is installed more than once. Run `pip uninstall {' '.join(names)}`, "
        "then install one of them."
        for family, names in families.items()
        if len(names) > 1
    ]


def diagnose(engine: Engine = None) -> tuple[dict[str, str], list[str]]:
    """Facts to show, and problems."""
    packages = {str(each.name).lower().replace("_", "-") for each in metadata.distributions()}
    problems = clashes(packages)
    facts = {
        "mirage-sdk": metadata.version("mirage-sdk"),
        "Python": f"{platform.python_version()} on {platform.machine()}",
        "NumPy": np.__version__,
        "OpenCV": cv2.__version__,
        "ONNX Runtime": f"{onnxruntime.__version__} {onnxruntime.get_available_providers()}",
        "TensorRT": "none",
        "GPU": "none that cuda-bindings can reach",
    }
    with suppress(MirageError):
        facts["TensorRT"] = require("tensorrt").__version__
    with suppress(MirageError), closing(Gpu()) as gpu:
        facts["GPU"] = gpu.name
    try:
        with Protector(engine) as protector:  # a GPU backend is compared with the CPU as it loads
            facts["backend"] = protector.backend
            portrait = self_check.read_portrait()
            frame, faces = protector.process(portrait)
        if faces and (frame != portrait).any():
            facts["self-check"] = "passed"
        else:
            problems.append("The sample portrait came back unchanged. Reinstall mirage-sdk.")
    except MirageError as error:
        problems.append(str(error))
    return facts, problems
