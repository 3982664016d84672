"""Times a Protector on frames made from the sample portrait."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, Backend, Network
from mirage_sdk.geometry import CROP_SIZE
from mirage_sdk.protector import Protector
from mirage_sdk.self_check import read_portrait

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4k": (3840, 2160)}
INTERFACES = ("protect", "in_place", "stream", "nv12", "crops")
_WARM_UP_CALLS = 5


def sample_frame(size: tuple[int, int], faces: int) -> Array:
    """A BGR frame with `faces` portraits on real texture. One face is 2/9 of its height."""
    width, height = size
    clothes = read_portrait()[190:]
    frame = cv2.resize(np.tile(clothes, (5, 2, 1)), size, interpolation=cv2.INTER_CUBIC)
    rows = max(math.ceil(math.sqrt(faces * height / width)), 2)
    columns = max(math.ceil(faces / rows), 1)
    side = min(height // rows, width // columns)
    portrait = cv2.resize(read_portrait(), (side, side), interpolation=cv2.INTER_AREA)
    for index in range(faces):
        top, left = index // columns * side, index % columns * side
        frame[top : top + side, left : left + side] = portrait
    return frame


def to_nv12(bgr: Array) -> Array:
    """A BGR frame of even size as NV12."""
    frame, height = cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), len(bgr)
    frame[height:] = frame[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return frame


class _TimedBackend(Backend):
    def __init__(self, inner: Backend) -> None:
        self.name, self.batch_limits, self._inner = inner.name, inner.batch_limits, inner
        self.seconds: dict[Network, float] = defaultdict(float)

    def _run(self, network: Network, inputs: list[Array]) -> Array:
        started = time.perf_counter()
        output = self._inner._run(network, inputs)
        self.seconds[network] += time.perf_counter() - started
        return output

    def close(self) -> None:
        self._inner.close()


def measure(
    protector: Protector, interface: str, size: str, faces: int, calls: int
) -> dict[str, object]:
    """Latency percentiles and the mean of each stage in ms, and the process's peak memory."""
    protector = protector.with_key()
    protector._backend = timer = _TimedBackend(protector._backend)
    frame, call = _workload(protector, interface, SIZES[size], faces)
    scratch, times, found = frame.copy(), [], 0
    for index in range(-_WARM_UP_CALLS, calls):
        if index == 0:
            timer.seconds.clear()
        scratch[:] = frame
        started = time.perf_counter()
        found = call(scratch)
        times.append((time.perf_counter() - started) * 1000)
    times = times[_WARM_UP_CALLS:]
    stages = {f"{name}_ms": timer.seconds[name] * 1000 / calls for name in INPUT_NAMES}
    mean = sum(times) / calls
    return {
        "backend": protector.backend,
        "interface": interface,
        "size": size,
        "faces": faces,
        "found": found,
        **{f"p{rank}_ms": float(np.percentile(times, rank)) for rank in (50, 95, 99)},
        "fps": 1000 / mean,
        **stages,
        "other_ms": mean - sum(stages.values()),
        "peak_mb": _peak_megabytes(),
    }


def _workload(
    protector: Protector, interface: str, size: tuple[int, int], faces: int
) -> tuple[Array, Callable[[Array], int]]:
    if interface == "crops":
        face = cv2.resize(read_portrait()[48:176, 64:192], (CROP_SIZE, CROP_SIZE))
        return np.repeat(face[None], faces, 0), lambda crops: len(protector.protect_crops(crops))
    frame = sample_frame(size, faces)
    target = protector.stream() if interface == "stream" else protector
    return (
        to_nv12(frame) if interface == "nv12" else frame,
        lambda pixels: len(target.process(pixels, in_place=interface == "in_place").faces),
    )


def _peak_megabytes() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
