"""One 1080p frame of a clip through mirage-sdk and its peers, in alternating rounds.

python benchmarks/frame_speed.py CLIP YUNET.onnx [CPP_BUILD]      (needs: pip install deface)
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
from deface.centerface import CenterFace
from deface.deface import anonymize_frame

from mirage_sdk import Protector
from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.backends.self_check import probe_inputs
from mirage_sdk.cli.common import print_table
from mirage_sdk.diagnostics.benchmark import to_nv12

ROUNDS, CALLS, GSTREAMER_FRAMES = 4, 15, 150


def timed(call: Callable[[], object]) -> list[float]:
    """Milliseconds for each call, once the previous contender's threads have gone to sleep."""
    time.sleep(0.3)
    call()
    times = []
    for _ in range(CALLS):
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1000)
    return times


def in_gstreamer(frame: Array, build: Path) -> float:
    """Milliseconds that the element adds to each frame: a long run less a short one."""

    def seconds(frames: int, element: list[str]) -> float:
        steps = (
            f"filesrc location=frames blocksize={len(nv12)} num-buffers={frames} ! rawvideoparse"
        )
        layout = ["format=nv12", "width=1920", "height=1080", "!", *element, "!", "fakesink"]
        started = time.perf_counter()
        subprocess.run(
            ["gst-launch-1.0", "-q", *steps.split(), *layout], check=True, cwd=folder, env=plugins
        )
        return time.perf_counter() - started

    plugins = os.environ | {"GST_PLUGIN_PATH": str(build.absolute())}
    with tempfile.TemporaryDirectory() as folder:
        np.tile(nv12 := to_nv12(frame).ravel(), 10 + GSTREAMER_FRAMES).tofile(
            Path(folder, "frames")
        )
        seconds(1, ["identity"])  # the first run registers the plugin
        ours, plain = (
            seconds(10 + GSTREAMER_FRAMES, element) - seconds(10, element)
            for element in (["mirageprotect", "engine=cpu"], ["identity"])
        )
    return (ours - plain) * 1000 / GSTREAMER_FRAMES


def main(clip: Path, yunet_path: Path, cpp_build: Path | None = None) -> None:
    with av.open(str(clip)) as container:
        frame = next(container.decode(video=0)).to_ndarray(width=1920, height=1080, format="bgr24")
    protector, backend, scratch = Protector("cpu"), open_backend("cpu"), frame.copy()
    yunet = cv2.FaceDetectorYN.create(str(yunet_path), "", (640, 360))
    face, stream = [each[:1] for each in probe_inputs("step")], protector.stream()
    thorough = protector.with_effort("thorough")

    def deface(centerface: CenterFace) -> None:
        found, _ = centerface(frame, threshold=0.2)
        anonymize_frame(found, frame.copy(), 1.3, "blur", True, False, None, 20)

    def in_place() -> None:
        scratch[:] = frame
        protector.protect(scratch, in_place=True)

    contenders = {
        "protect": lambda: protector.protect(frame),
        "protect, thorough": lambda: thorough.protect(frame),
        "a stream, on a face that it knows": lambda: stream.protect(frame),
        "protect in place, with a copy to reset the frame": in_place,
        **{
            f"deface, detector at 640x360 on {name}": functools.partial(
                deface, CenterFace(in_shape=(640, 360), backend=name)
            )
            for name in ("opencv", "onnxrt")
        },
        "YuNet alone at 640x360": lambda: yunet.detect(cv2.resize(frame, (640, 360))),
        "one step": lambda: backend.run("step", *face),
    }
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            times[name] += timed(call)
        if cpp_build:
            command = [
                cpp_build / "mirage_driver",
                "timing",
                "bgr",
                "1920",
                "1080",
                "0",
                str(CALLS),
            ]
            output = subprocess.check_output(command, input=frame.tobytes())
            times["C++, with a copy to reset the frame"] += map(float, output.split())
    if cpp_build:
        times["GStreamer, NV12 (mean)"].append(in_gstreamer(frame, cpp_build))
    print(f"{len(protector.detect(frame))} face(s)")
    print_table(["", "median ms"], [(name, f"{np.median(ms):.2f}") for name, ms in times.items()])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
