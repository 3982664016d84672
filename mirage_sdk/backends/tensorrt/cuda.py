"""The few CUDA driver calls that the TensorRT backend needs: context, memory, stream, graphs."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import BackendError


def require(module: str) -> Any:
    """Import a GPU package, or say how to get it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(
            f"The tensorrt backend needs {module} ({error}). On RTX, install the `tensorrt` "
            "extra; on Jetson, follow docs/install.md."
        ) from error


class Buffer(NamedTuple):
    """Pinned host bytes and their twin on the device."""

    host: Array
    address: int


class Gpu:
    """The first visible GPU, through its primary context, which PyTorch shares too."""

    def __init__(self) -> None:
        self._driver = driver = require("cuda.bindings.driver")
        self._owned = ExitStack()
        try:
            self._call(driver.cuInit, 0)
        except (RuntimeError, OSError) as error:
            raise BackendError(
                f'CUDA cannot start ({error}). Install the NVIDIA driver, or use Protector("cpu").'
            ) from error
        self._device = device = self._call(driver.cuDeviceGet, 0)
        self.name: str = self._call(driver.cuDeviceGetName, 128, device).split(b"\0")[0].decode()
        self._context = self._call(driver.cuDevicePrimaryCtxRetain, device)
        with self.current():
            flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
            self._stream = self._call(driver.cuStreamCreate, flags)
        self._owned.callback(driver.cuStreamDestroy, self._stream)
        self.stream = int(self._stream)

    def _call(self, function: Any, *arguments: Any) -> Any:
        status, *results = function(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise BackendError(f"{function.__name__} failed with {status.name}.")
        return results[0] if results else None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Use our context on this thread, and then give the caller's back. All else needs it."""
        self._call(self._driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    def allocate(self, size: int) -> int:
        """Device memory that lasts until `close`."""
        address = self._call(self._driver.cuMemAlloc, size)
        self._owned.callback(self._driver.cuMemFree, address)
        return int(address)

    def buffer(self, size: int) -> Buffer:
        """A buffer that lasts until `close`."""
        pinned = self._call(self._driver.cuMemHostAlloc, size, 0)
        self._owned.callback(self._driver.cuMemFreeHost, pinned)
        host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(pinned)))
        return Buffer(host, self.allocate(size))

    def upload(self, buffer: Buffer, size: int) -> None:
        """Queue a copy to the device."""
        copy = self._driver.cuMemcpyHtoDAsync
        self._call(copy, buffer.address, buffer.host.ctypes.data, size, self._stream)

    def download(self, buffer: Buffer, size: int) -> None:
        """Queue a copy to the host."""
        copy = self._driver.cuMemcpyDtoHAsync
        self._call(copy, buffer.host.ctypes.data, buffer.address, size, self._stream)

    def wait(self) -> None:
        """Block until the queued work is done."""
        self._call(self._driver.cuStreamSynchronize, self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Any:
        """The work that `enqueue` queues, as a graph for `replay`; None if it cannot be one."""
        driver = self._driver
        # Thread-local capture leaves the application's other threads free to use CUDA.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call(driver.cuStreamBeginCapture, self._stream, mode)
        whole = False
        try:
            enqueue()
            whole = True
        except BackendError:
            pass
        finally:
            status, graph = driver.cuStreamEndCapture(self._stream)
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        try:
            return self._call(driver.cuGraphInstantiate, graph, 0) if whole else None
        finally:
            driver.cuGraphDestroy(graph)

    def replay(self, graph: Any) -> None:
        """Queue a captured graph."""
        self._call(self._driver.cuGraphLaunch, graph, self._stream)

    def discard(self, graph: Any) -> None:
        """Free a captured graph."""
        self._driver.cuGraphExecDestroy(graph)

    def close(self) -> None:
        """Free the memory and the stream. Call it once."""
        try:
            with self.current():
                self._owned.close()
        finally:
            self._driver.cuDevicePrimaryCtxRelease(self._device)
