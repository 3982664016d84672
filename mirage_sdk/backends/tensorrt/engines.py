"""Builds, checks and caches folders of TensorRT engines. Needs no torch."""

import hashlib
import json
import os
import shutil
from contextlib import closing, suppress
from pathlib import Path

from mirage_sdk.backends import self_check
from mirage_sdk.backends.contract import Backend
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.backends.onnx_runtime import OnnxRuntimeBackend
from mirage_sdk.backends.tensorrt.builder import build_plan
from mirage_sdk.backends.tensorrt.cuda import Gpu, require
from mirage_sdk.backends.tensorrt.runtime import TensorRtBackend, target_of
from mirage_sdk.errors import InputError, MirageError
from mirage_sdk.files import atomic_folder, atomic_output


def cache_root() -> Path:
    """Where engines and timings are kept."""
    if chosen := os.environ.get("MIRAGE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "mirage-sdk"  # noqa: PTH111


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def engines_of(model: ModelFolder) -> Path:
    """The cache's folder for a model. It holds a folder for each TensorRT version and GPU."""
    graphs = {name: value for name, value in model.hashes.items() if name.endswith(".onnx")}
    return cache_root() / _digest(graphs)


def cached_path(model: ModelFolder) -> Path:
    """Where this machine's engines for a model are, or would be."""
    require("tensorrt")
    with closing(Gpu()) as gpu:
        return engines_of(model) / _digest(target_of(gpu))


def checked(backend: Backend, folder: ModelFolder) -> Backend:
    """The GPU backend, if it agrees with FP32 on the CPU: a broken one finds no faces, silently."""
    try:
        with closing(OnnxRuntimeBackend(folder)) as reference:
            self_check.compare(backend, reference.run, "fp16")
    except BaseException:
        backend.close()
        raise
    return backend


def open_engines(path: Path) -> Backend:
    """The checked backend of a built folder."""
    folder = ModelFolder(path)
    return checked(TensorRtBackend(folder), folder)


def build_engine(
    model: str | os.PathLike[str] = SHIPPED, output: str | os.PathLike[str] | None = None
) -> Path:
    """Build and check FP16 engines for this machine, and return their folder.

    `output` is a new folder. Without one they go to the cache, where `Protector()` finds them.
    """
    source = ModelFolder(Path(model))
    if output is not None:
        _build(source, Path(output))
        return Path(output)
    path = cached_path(source)
    if path.is_dir():
        with suppress(MirageError):
            open_engines(path).close()
            return path
        shutil.rmtree(path, ignore_errors=True)
    try:
        _build(source, path)
    except (InputError, OSError):
        if not path.is_dir():  # else another process finished first
            raise
    return path


def _build(source: ModelFolder, output: Path) -> None:
    tensorrt = require("tensorrt")
    with atomic_folder(output) as partial:
        # The graphs come along, for the check at each load and for rebuilding elsewhere.
        files = {name: source.read(name) for name in source.hashes if name.endswith(".onnx")}
        with closing(Gpu()) as gpu, gpu.current():
            target = target_of(gpu)
            timings_path = cache_root() / f"{_digest(target)}.timings"
            timings = timings_path.read_bytes() if timings_path.is_file() else b""
            for network in source.networks:
                graph = source.read(source.graph_name(network, "fp16"))
                files[f"{network}.engine"], timings = build_plan(tensorrt, network, graph, timings)
        ModelFolder.write(partial, files, source.manifest | {"tensorrt": target})
        open_engines(partial).close()
    # Timings only speed up the next build, so a read-only home is no reason to fail.
    with suppress(OSError), atomic_output(timings_path) as timings_partial:
        timings_partial.write_bytes(timings)
