"""Times a Protector on frames made from the sample portrait."""

import math
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import Backend, Network
from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_sdk.protector import Protector

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4k": (3840, 2160)}
INTERFACES = ("protect", "in_place", "stream", "nv12", "crops")
_WARM_UP_CALLS = 5


def sample_frame(size: tuple[int, int], faces: int) -> Array:
    """A BGR frame with `faces` portraits on real texture. One face is 2/9 of its height."""
    width, height = size
    clothes = read_portrait()[190:]
    frame = cv2.resize(np.tile(clothes, (2, 2, 1)), size, interpolation=cv2.INTER_CUBIC)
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


class TimedBackend(Backend):
    """Another backend, with the seconds that each thread has spent in each network."""

    def __init__(self, inner: Backend) -> None:
        self.name, self.networks, self.batch_limits = inner.name, inner.networks, inner.batch_limits
        self._inner = inner
        self.seconds: dict[int, dict[Network, float]] = defaultdict(lambda: defaultdict(float))

    def _run(self, network: Network, inputs: list[Array]) -> Array:
        started = time.perf_counter()
        output = self._inner.run(network, *inputs)
        self.seconds[threading.get_ident()][network] += time.perf_counter() - started
        return output

    def close(self) -> None:
        self._inner.close()


class Case(NamedTuple):
    """What to time. With several `streams`, each has a thread and all share the Protector."""

    interface: str
    size: str
    faces: int
    streams: int = 1
    close_up: bool = False


def measure(protector: Protector, timer: TimedBackend, case: Case, calls: int) -> dict[str, object]:
    """Latency percentiles and the mean of each stage in ms, and the process's peak memory.

    `timer` is the engine that the Protector was given.
    """
    frame, together = _input(case), threading.Barrier(case.streams)
    with ThreadPoolExecutor(case.streams) as pool:
        runs = list(
            pool.map(
                lambda _: _time(protector, timer, case.interface, frame, calls, together),
                range(case.streams),
            )
        )
    times = np.array([run.milliseconds for run in runs])
    stages = {
        f"{name}_ms": sum(run.seconds[name] for run in runs) * 1000 / times.size
        for name in timer.networks
    }
    return {
        "backend": protector.backend,
        "interface": case.interface,
        "size": case.size,
        "streams": case.streams,
        "faces": case.faces,
        "found": runs[0].found,
        **{f"p{rank}_ms": float(np.percentile(times, rank)) for rank in (50, 95, 99)},
        "fps": float(times.size * 1000 / times.sum(axis=1).max()),
        **stages,
        "other_ms": float(times.mean()) - sum(stages.values()),
        "peak_mb": _peak_megabytes(),
    }


class _Run(NamedTuple):
    milliseconds: list[float]
    seconds: dict[Network, float]
    found: int


def _time(
    protector: Protector,
    timer: TimedBackend,
    interface: str,
    frame: Array,
    calls: int,
    together: threading.Barrier,
) -> _Run:
    seconds = timer.seconds[threading.get_ident()]
    target = protector.stream() if interface == "stream" else protector
    scratch, times = frame.copy() if interface == "in_place" else frame, []
    together.wait()
    for index in range(-_WARM_UP_CALLS, calls):
        if index == 0:
            seconds.clear()
        if scratch is not frame:
            scratch[:] = frame
        started = time.perf_counter()
        if interface == "crops":
            found = len(protector.protect_crops(frame))
        else:
            found = len(target.process(scratch, in_place=scratch is not frame).faces)
        times.append((time.perf_counter() - started) * 1000)
    return _Run(times[_WARM_UP_CALLS:], seconds.copy(), found)


def _input(case: Case) -> Array:
    face = read_portrait()[48:176, 64:192]
    if case.interface == "crops":
        return np.repeat(cv2.resize(face, (CROP_SIZE, CROP_SIZE))[None], case.faces, 0)
    frame = sample_frame(SIZES[case.size], 0 if case.close_up else case.faces)
    if case.close_up:
        side, left = len(frame), (frame.shape[1] - len(frame)) // 2
        frame[:, left : left + side] = cv2.resize(face, (side, side))
    return to_nv12(frame) if case.interface == "nv12" else frame


def _peak_megabytes() -> float | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
