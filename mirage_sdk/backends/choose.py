"""Opens the backend that a Protector's `engine` argument stands for."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from mirage_sdk.backends.contract import Backend
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.backends.onnx_runtime import OnnxRuntimeBackend, offers_cuda
from mirage_sdk.backends.tensorrt import engines
from mirage_sdk.errors import MirageError, ModelError

Engine = str | os.PathLike[str] | Backend | None
BACKEND_NAMES = ("cpu", "cuda", "tensorrt")
_log = logging.getLogger("mirage_sdk")


def open_backend(engine: Engine, threads: int = 0) -> Backend:
    """A backend's name or a built folder gives that backend or an error, never a slower one."""
    if isinstance(engine, Backend):  # the benchmark passes one that times another
        return engine
    if engine is not None and engine not in BACKEND_NAMES and not Path(engine).is_dir():
        raise ModelError(
            f"{engine} is neither a backend ({', '.join(BACKEND_NAMES)}) nor a folder. "
            "Pass the whole folder that `mirage export` or `mirage build-engine` wrote."
        )
    folder = ModelFolder(SHIPPED if engine is None or engine in BACKEND_NAMES else Path(engine))
    if engine == "cpu":
        return OnnxRuntimeBackend(folder, "cpu", "int8", threads)
    if engine == "cuda":
        return _cuda(folder)
    if engine == "tensorrt":
        with suppress(MirageError):
            return engines.open_engines(engines.cached_path(folder))
        return engines.open_engines(engines.build_engine())
    if "tensorrt" in folder.manifest:
        return engines.open_engines(folder.path)
    return _best_gpu_backend(folder) or OnnxRuntimeBackend(folder, "cpu", "int8", threads)


def _cuda(folder: ModelFolder) -> Backend:
    return engines.checked(OnnxRuntimeBackend(folder, "cuda"), folder)


def _best_gpu_backend(folder: ModelFolder) -> Backend | None:
    try:
        # Looking on disk first spares most machines TensorRT's slow import.
        if any(engines.engines_of(folder).glob("[!.]*")):
            return engines.open_engines(engines.cached_path(folder))
    except (MirageError, OSError) as error:
        _log.warning("Not using cached TensorRT engines; run `mirage build-engine`. %s", error)
    try:
        return _cuda(folder) if offers_cuda() else None
    except MirageError as error:
        _log.warning("Using the CPU. %s", error)
    return None
