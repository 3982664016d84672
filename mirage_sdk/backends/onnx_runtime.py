"""The `cpu` and `cuda` backends, on ONNX Runtime."""

import ctypes
import os
from typing import Literal

import onnxruntime

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, Backend, Network
from mirage_sdk.backends.model_folder import ModelFolder, Precision
from mirage_sdk.errors import BackendError, ModelError

_CUDA = "CUDAExecutionProvider"


def offers_cuda() -> bool:
    """Whether this is the GPU package. It says yes on machines without a GPU too."""
    return _CUDA in onnxruntime.get_available_providers()


class OnnxRuntimeBackend(Backend):
    """Runs a folder's ONNX graphs. `threads` is for each call; 0 means one for each core."""

    def __init__(
        self,
        folder: ModelFolder,
        device: Literal["cpu", "cuda"] = "cpu",
        precision: Precision = "fp32",
        threads: int = 0,
    ) -> None:
        if device == "cuda" and not offers_cuda():
            raise BackendError(
                "The cuda backend needs onnxruntime-gpu: "
                "`pip uninstall onnxruntime && pip install onnxruntime-gpu`."
            )
        if device == "cuda" and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip put them
        self.name, self.networks = device, folder.networks
        # On a CPU, one face stays in the cache, and more would only take memory.
        faces = 1 if device == "cpu" else 32
        self.batch_limits = dict.fromkeys(self.networks, faces) | {"scanner": 1, "locator": 64}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Each graph has its own threads, which would otherwise spin while the next graph runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._process, self._sessions = os.getpid(), {}
        for network in self.networks:
            graph = folder.graph(network, precision)
            provider = _CUDA if device == "cuda" else "CPUExecutionProvider"
            try:
                session = onnxruntime.InferenceSession(graph, options, providers=[provider])
            except Exception as error:  # ONNX Runtime's errors share no base class
                raise (BackendError if device == "cuda" else ModelError)(
                    f"ONNX Runtime cannot load the {network} in {folder.path} on {device}: "
                    f"{error}. Upgrade ONNX Runtime, or export the model again."
                ) from error
            if provider not in session.get_providers():
                raise BackendError(
                    "onnxruntime-gpu could not start CUDA. Check the driver, CUDA and cuDNN "
                    'with `mirage doctor`, or use Protector("cpu").'
                )
            session.disable_fallback()
            self._sessions[network] = session

    def _run(self, network: Network, inputs: list[Array]) -> Array:
        if (session := self._sessions.get(network)) is None:
            raise BackendError("This Protector was closed. Create a new one.")
        output: Array = session.run(None, dict(zip(INPUT_NAMES[network], inputs, strict=True)))[0]
        return output

    def close(self) -> None:
        if os.getpid() != self._process:
            # A forked child has none of the sessions' threads, and would wait for them for ever.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._sessions))
        self._sessions = {}

    def __del__(self) -> None:
        if hasattr(self, "_process"):
            self.close()
