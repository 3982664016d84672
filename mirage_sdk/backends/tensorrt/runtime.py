"""The `tensorrt` backend: fixed pinned buffers, one stream, and a CUDA graph for each shape."""

import math
import threading
import weakref
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, OUTPUT_NAME, Backend, Network
from mirage_sdk.backends.model_folder import ModelFolder
from mirage_sdk.backends.tensorrt.builder import BATCH_LIMITS, Shape, logger, profile
from mirage_sdk.backends.tensorrt.cuda import Gpu, require
from mirage_sdk.errors import BackendError

_SHAPES_KEPT = 16


def target_of(gpu: Gpu) -> dict[str, str]:
    """What an engine is tied to."""
    return {"version": require("tensorrt").__version__, "gpu": gpu.name}


@dataclass
class _Binding:
    """An execution context with fixed shapes. Changing them would invalidate its graph."""

    context: Any
    views: dict[str, Array]  # of the pinned buffers
    runs: int = 0
    graph: Any = None


class _Engine:
    """One network. Its contexts share their buffers and scratch memory, and so run one by one."""

    def __init__(self, gpu: Gpu, runtime: Any, network: Network, folder: ModelFolder) -> None:
        self._gpu, self._network, self._tensorrt = gpu, network, require("tensorrt")
        self._bindings: OrderedDict[tuple[Shape, ...], _Binding] = OrderedDict()
        self._engine = runtime.deserialize_cuda_engine(folder.read(f"{network}.engine"))
        if self._engine is None:
            raise BackendError(f"TensorRT cannot load the {network}. {_rebuild_hint(folder)}")
        self._scratch_size = max(self._engine.device_memory_size_v2, 1)
        self._scratch = gpu.allocate(self._scratch_size)
        _, largest = self._new_context(profile(network)[-1])
        self._buffers = {
            name: gpu.buffer(math.prod(shape) * self._dtype(name).itemsize)
            for name, shape in largest.items()
        }

    def _dtype(self, name: str) -> np.dtype[Any]:
        is_pixels = self._engine.get_tensor_dtype(name) == self._tensorrt.DataType.UINT8
        return np.dtype(np.uint8 if is_pixels else np.float32)

    def _new_context(self, shapes: list[Shape]) -> tuple[Any, dict[str, Shape]]:
        strategy = self._tensorrt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        named = dict(zip(INPUT_NAMES[self._network], shapes, strict=True))
        if context is None or not all(context.set_input_shape(*each) for each in named.items()):
            raise BackendError(f"TensorRT cannot run the {self._network} on shapes {shapes}.")
        context.set_device_memory(self._scratch, self._scratch_size)
        return context, named | {OUTPUT_NAME: tuple(context.get_tensor_shape(OUTPUT_NAME))}

    def _binding(self, shapes: tuple[Shape, ...]) -> _Binding:
        if shapes not in self._bindings:
            self._forget(keep=_SHAPES_KEPT - 1)
            context, named = self._new_context(list(shapes))
            views: dict[str, Array] = {}
            for name, shape in named.items():
                context.set_tensor_address(name, self._buffers[name].address)
                views[name] = np.ndarray(shape, self._dtype(name), self._buffers[name].host.data)
            self._bindings[shapes] = _Binding(context, views)
        self._bindings.move_to_end(shapes)
        return self._bindings[shapes]

    def _enqueue(self, binding: _Binding) -> None:
        for name in INPUT_NAMES[self._network]:
            self._gpu.upload(self._buffers[name], binding.views[name].nbytes)
        if not binding.context.execute_async_v3(self._gpu.stream):
            raise BackendError(f"TensorRT failed to run the {self._network}; its log says why.")
        self._gpu.download(self._buffers[OUTPUT_NAME], binding.views[OUTPUT_NAME].nbytes)

    def run(self, inputs: list[Array]) -> Array:
        count = len(inputs[0])
        batch = 1 << (count - 1).bit_length()  # few batch sizes mean few graphs
        binding = self._binding(tuple((batch, *each.shape[1:]) for each in inputs))
        for name, array in zip(INPUT_NAMES[self._network], inputs, strict=True):
            binding.views[name][:count] = array
            binding.views[name][count:] = array[0]
        if binding.runs == 1:  # TensorRT must run once before capture, and the shape has come back
            binding.graph = self._gpu.capture(lambda: self._enqueue(binding))
        try:
            if binding.graph is None:
                self._enqueue(binding)
            else:
                self._gpu.replay(binding.graph)
        finally:
            self._gpu.wait()
        binding.runs += 1
        return binding.views[OUTPUT_NAME][:count].copy()

    def _forget(self, keep: int) -> None:
        while len(self._bindings) > keep:
            _, binding = self._bindings.popitem(last=False)
            if binding.graph is not None:
                self._gpu.discard(binding.graph)
            binding.context = None

    def close(self) -> None:
        self._forget(keep=0)
        self._engine = None


def _rebuild_hint(folder: ModelFolder) -> str:
    return (
        f"Rebuild on this machine: `mirage build-engine` with --model {folder.path} and a new -o."
    )


def _release(gpu: Gpu, engines: dict[Network, _Engine], runtime: list[Any]) -> None:
    with gpu.current():  # TensorRT's objects go in reverse order, and inside their context
        while engines:
            engines.popitem()[1].close()
        runtime.clear()
    gpu.close()


class TensorRtBackend(Backend):
    """Runs the engines of a folder that `build_engine` wrote."""

    name = "tensorrt"
    batch_limits = BATCH_LIMITS

    def __init__(self, folder: ModelFolder) -> None:
        tensorrt = require("tensorrt")
        self.networks = folder.networks
        self._gpu, self._lock = Gpu(), threading.Lock()
        self._engines: dict[Network, _Engine] = {}
        runtime: list[Any] = []
        self._finalizer = weakref.finalize(self, _release, self._gpu, self._engines, runtime)
        try:
            if (built := folder.manifest["tensorrt"]) != (here := target_of(self._gpu)):
                raise BackendError(
                    f"{folder.path} was built by TensorRT {built['version']} for {built['gpu']}, "
                    f"and this is TensorRT {here['version']} on {here['gpu']}. "
                    + _rebuild_hint(folder)
                )
            with self._gpu.current():
                runtime.append(tensorrt.Runtime(logger(tensorrt)))
                for network in self.networks:
                    self._engines[network] = _Engine(self._gpu, runtime[0], network, folder)
        except BaseException:
            self._finalizer()
            raise

    def _run(self, network: Network, inputs: list[Array]) -> Array:
        with self._lock:
            if not self._engines:
                raise BackendError("This Protector was closed. Create a new one.")
            with self._gpu.current():
                return self._engines[network].run(inputs)

    def close(self) -> None:
        with self._lock:
            self._finalizer()
