"""Stand-ins for the CUDA driver and TensorRT that compute real results and reject misuse.

Work is queued and runs only when the stream is synchronised, as on a GPU.
"""

import ctypes
import enum
import threading
from types import SimpleNamespace

import numpy as np
import onnxruntime

CUresult = enum.IntEnum("CUresult", {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2})
OK = CUresult.CUDA_SUCCESS


def in_context(method):
    def checked(self, *arguments):
        assert self.contexts()[-1:] == ["primary"], f"{method.__name__} outside the context"
        return OK, method(self, *arguments)

    return checked


class Driver:
    CUresult = CUresult
    CUstream_flags = enum.Enum("CUstream_flags", "CU_STREAM_NON_BLOCKING")
    CUstreamCaptureMode = enum.Enum("CUstreamCaptureMode", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL")

    def __init__(self):
        self.name, self.retained, self.allocations, self.launches, self.uploaded = (
            "Fake GPU",
            0,
            0,
            0,
            0,
        )
        self.device, self.pinned, self.streams, self.graphs, self.capturing = {}, {}, {}, {}, {}
        self._local = threading.local()

    def contexts(self):
        return self._local.__dict__.setdefault("stack", [])

    def holds_nothing(self):
        return not (self.retained or self.device or self.pinned or self.streams or self.graphs)

    def enqueue(self, stream, work):
        self.capturing.get(stream, self.streams[stream]).append(work)

    def cuInit(self, flags):
        return (OK,)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, length, device):
        return OK, self.name.encode().ljust(length, b"\0")

    def cuDevicePrimaryCtxRetain(self, device):
        self.retained += 1
        return OK, "primary"

    def cuDevicePrimaryCtxRelease(self, device):
        assert self.retained
        self.retained -= 1
        return (OK,)

    def cuCtxPushCurrent(self, context):
        assert self.retained
        return OK, self.contexts().append(context)

    def cuCtxPopCurrent(self):
        return OK, self.contexts().pop()

    def _allocate(self, pool, size):
        assert size > 0
        assert not self.capturing
        self.allocations += 1
        memory = np.full(size, 255, np.uint8)  # NaN, if it is read before it is written
        pool[memory.ctypes.data] = memory
        return memory.ctypes.data

    @staticmethod
    def _register(table, work):
        table[id(work)] = work
        return id(work)

    cuMemAlloc = in_context(lambda self, size: self._allocate(self.device, size))
    cuMemHostAlloc = in_context(lambda self, size, flags: self._allocate(self.pinned, size))
    cuMemFree = in_context(lambda self, address: self.device.pop(address))
    cuMemFreeHost = in_context(lambda self, address: self.pinned.pop(address))
    cuStreamCreate = in_context(lambda self, flags: self._register(self.streams, []))
    cuStreamDestroy = in_context(lambda self, stream: self.streams.pop(stream))
    cuGraphInstantiate = in_context(
        lambda self, graph, flags: self._register(self.graphs, [*self.graphs[graph]])
    )
    cuGraphDestroy = cuGraphExecDestroy = in_context(lambda self, graph: self.graphs.pop(graph))

    def _copy(self, pools, addresses, size, stream):
        def work():
            assert all(len(pool[at]) >= size for pool, at in zip(pools, addresses, strict=True))
            ctypes.memmove(*addresses, size)
            self.uploaded += size * (pools[0] is self.device)

        self.enqueue(stream, work)

    @in_context
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy((self.device, self.pinned), (target, source), size, stream)

    @in_context
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy((self.pinned, self.device), (target, source), size, stream)

    @in_context
    def cuStreamSynchronize(self, stream):
        assert stream not in self.capturing
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    @in_context
    def cuStreamBeginCapture(self, stream, mode):
        assert stream not in self.capturing
        self.capturing[stream] = []

    @in_context
    def cuStreamEndCapture(self, stream):
        return self._register(self.graphs, self.capturing.pop(stream))

    @in_context
    def cuGraphLaunch(self, graph, stream):
        self.launches += 1
        self.streams[stream] += self.graphs[graph]


class Context:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._scratch, self._has_run = None, False

    def _compute(self, read):
        inputs = {
            name: read(name, shape, self._engine.dtype(name))
            for name, shape in self._shapes.items()
        }
        return self._engine.session.run(None, inputs)[0]

    def set_input_shape(self, name, shape):
        assert not self._has_run, "a captured graph would go stale"
        low, _, high = self._engine.profile[name]
        self._shapes[name] = shape
        return all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True))

    def get_tensor_shape(self, name):
        return self._compute(lambda _, shape, dtype: np.ones(shape, dtype)).shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def set_device_memory(self, address, size):
        assert size >= self._engine.device_memory_size_v2
        self._scratch = address

    def execute_async_v3(self, stream):
        library, driver = self._engine.library, self._engine.library.driver
        assert driver.contexts()[-1:] == ["primary"]
        if stream in driver.capturing:
            assert self._has_run, "TensorRT must run once before capture"
            if not library.can_capture:
                return False
        self._has_run = True

        def view(name, shape, dtype):
            return np.ndarray(shape, dtype, driver.device[self._addresses[name]])

        def work():
            assert self._scratch in driver.device
            output = library.distort(self._compute(view))
            view("output", output.shape, np.float32)[:] = output

        driver.enqueue(stream, work)
        return True


class Engine:
    device_memory_size_v2 = 4096

    def __init__(self, library, plan):
        graph, self.profile = library.plans[plan]
        self.library, self.session = library, onnxruntime.InferenceSession(graph)

    def dtype(self, name):
        kinds = {
            each.name: each.type
            for each in (*self.session.get_inputs(), *self.session.get_outputs())
        }
        return {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}[kinds[name]]

    get_tensor_dtype = dtype

    def create_execution_context(self, strategy):
        return Context(self)


class TensorRt:
    """The real builder is tested under tensorrt-rtx, so this one only remembers its input."""

    DataType = SimpleNamespace(UINT8=np.uint8)
    ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=2)
    Logger = type("Logger", (), {"WARNING": 2, "__init__": lambda *_: None})

    def __init__(self, driver):
        self.__version__, self.driver, self.plans = "10.3.0", driver, {}
        self.can_capture, self.distort, self.timings_given = True, lambda output: output, []

    def build_plan(self, profile, graph, timings):
        assert self.driver.contexts()[-1:] == ["primary"]
        self.timings_given.append(timings)
        plan = str(hash(graph)).encode()
        self.plans[plan] = graph, profile
        return plan, b"timings"

    def Runtime(self, logger):
        return SimpleNamespace(deserialize_cuda_engine=lambda plan: Engine(self, plan))
