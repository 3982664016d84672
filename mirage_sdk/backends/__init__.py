"""Chooses and opens the backend for a Protector's `engine` argument."""

import os
from pathlib import Path

from mirage_sdk.backends.contract import Backend
from mirage_sdk.backends.onnx_runtime import OnnxRuntimeBackend
from mirage_sdk.errors import ModelError
from mirage_sdk.model_folder import SHIPPED, ModelFolder

Engine = str | os.PathLike[str] | None
BACKEND_NAMES = ("cpu",)


def open_backend(engine: Engine, threads: int = 0) -> Backend:
    """`engine` is None for the best backend present, a backend's name, or a model folder."""
    if engine is None or engine in BACKEND_NAMES:
        return OnnxRuntimeBackend(ModelFolder(SHIPPED), threads=threads)
    if not Path(engine).is_dir():
        raise ModelError(
            f"{engine} is neither a backend ({', '.join(BACKEND_NAMES)}) nor a folder. "
            "Pass the whole folder that `mirage export` wrote."
        )
    return OnnxRuntimeBackend(ModelFolder(Path(engine)), threads=threads)
