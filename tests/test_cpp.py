"""The C++ library and the GStreamer element, as built in the folder that MIRAGE_CPP_BUILD names."""

import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from helpers import FACE, FACE_AREA, PORTRAIT, ROOT, assert_only_face_changed, rms
from mirage_sdk import PackedPicture, Protector, YuvPicture
from mirage_sdk.diagnostics.benchmark import to_nv12

BUILD = Path(os.environ.get("MIRAGE_CPP_BUILD", "")).absolute()
pytestmark = pytest.mark.skipif(
    "MIRAGE_CPP_BUILD" not in os.environ, reason="set MIRAGE_CPP_BUILD (docs/cpp.md)"
)
needs_gstreamer = pytest.mark.skipif(
    not (BUILD / "libgstmirage.so").exists(), reason="needs GStreamer"
)
IMAGE = PORTRAIT[:, :250]  # not a multiple of 4 wide


def run(command, pixels=b"", **environment):
    environment = os.environ | {"GST_PLUGIN_PATH": str(BUILD)} | environment
    return subprocess.run(
        list(map(str, command)), input=pixels, capture_output=True, env=environment, timeout=600
    )


def drive(scenario, pixels, name="bgr", size=(250, 256), padding=0, count=1, **environment):
    return run(
        [BUILD / "mirage_driver", scenario, name, *size, padding, count], pixels, **environment
    )


def frame_in(name):
    if name == "nv12":
        return to_nv12(IMAGE)
    conversions = {
        "rgb": cv2.COLOR_BGR2RGB,
        "bgra": cv2.COLOR_BGR2BGRA,
        "rgba": cv2.COLOR_BGR2RGBA,
        "i420": cv2.COLOR_BGR2YUV_I420,
    }
    return IMAGE if name == "bgr" else cv2.cvtColor(IMAGE, conversions[name])


def padded(frame, name, padding):
    planes = [frame[:256], frame[256:].reshape(-1, 125)] if name == "i420" else [frame]
    return b"".join(
        np.pad(plane.reshape(len(plane), -1), ((0, 0), (0, padding))).tobytes() for plane in planes
    )


@pytest.mark.parametrize("name", ["bgr", "rgb", "bgra", "rgba", "nv12", "i420"])
def test_output_is_byte_identical_to_pythons(name):
    expected, (face,) = Protector(key="test", pixel_format=name).process(frame_in(name))
    result = drive("protect", padded(frame_in(name), name, 7), name, padding=7)
    assert result.stdout == padded(expected, name, 7), result.stderr
    cosine = np.nan if face.cosine is None else face.cosine
    reported = [face.box[0], face.box[3], face.landmarks[4, 1], face.score, cosine, face.weak]
    assert np.allclose(np.array(result.stderr.split(), float), reported, 1e-4, equal_nan=True)


def test_a_frame_is_changed_as_it_is_shown_and_its_faces_are_where_they_are_stored():
    stored = cv2.resize(np.rot90(PORTRAIT), (128, 256), interpolation=cv2.INTER_AREA)
    result = drive("as_shown", stored.tobytes(), size=(128, 256))
    for top in (1, 0):
        field = PackedPicture(np.rot90(stored[top::2], -1))  # twice as wide, then half as tall
        Protector(key="test", effort="thorough").protect_picture(field)
    assert result.stdout == stored.tobytes(), result.stderr
    faces = np.array(result.stderr.split(), float).reshape(2, -1)
    expected = FACE.box[1] / 2, 255 - FACE.box[0], 255 - FACE.landmarks[4, 0]
    assert np.abs(faces[:, :3] - expected).max() < 8


def test_threads_and_repeated_creation():
    result = drive("threads", IMAGE.tobytes(), count=8)
    assert (result.returncode, result.stdout) == (
        0,
        Protector(key="test").protect(IMAGE).tobytes() * 8,
    )


def test_mistakes_throw_with_a_cause():
    lines = drive("mistakes", IMAGE.tobytes()).stdout.decode().splitlines()
    causes = [
        "neither a backend",
        "strength must",
        "null",
        "stride",
        "positive",
        "null",
        "multiple of 90",
        "above 0",
        "moved from",
    ]
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 9
    assert (
        b"Set MIRAGE_PYTHON" in drive("protect", IMAGE.tobytes(), MIRAGE_PYTHON="/missing").stderr
    )


def test_signal_handlers_and_locale_are_left_alone():
    before, after = drive("host_state", IMAGE.tobytes(), LANG="C.UTF-8").stdout.splitlines()
    assert before == after


def test_memory_is_flat_over_10000_frames():
    small = cv2.resize(PORTRAIT, (96, 96), interpolation=cv2.INTER_AREA)
    result = drive("memory", to_nv12(small).tobytes(), "nv12", (96, 96), count=10_000)
    megabytes = list(map(float, result.stdout.split()))
    assert len(megabytes) == 10, result.stderr
    assert megabytes[-1] - megabytes[0] < 2


def test_the_example_builds_against_the_installed_package(tmp_path):
    for step in (
        ["--install", BUILD, "--prefix", tmp_path],
        [
            "-S",
            ROOT / "cpp_bindings/example",
            "-B",
            tmp_path / "build",
            f"-DCMAKE_PREFIX_PATH={tmp_path}",
        ],
        ["--build", tmp_path / "build"],
    ):
        subprocess.run(["cmake", *step], check=True)
    result = run([tmp_path / "build/protect_ppm"], cv2.imencode(".ppm", IMAGE)[1].tobytes())
    assert_only_face_changed(IMAGE, cv2.imdecode(np.frombuffer(result.stdout, np.uint8), 1), 0)


def pipeline(tmp_path, name, *properties):
    (tmp_path / "in").write_bytes(frame_in("bgra").tobytes() * 3)
    steps = f"""filesrc location={tmp_path}/in ! rawvideoparse format=bgrx width=250 height=256
        ! videoconvert ! video/x-raw,format={name} ! tee name=t
        t. ! queue ! filesink location={tmp_path}/before
        t. ! queue ! mirageprotect {" ".join(properties)} ! filesink location={tmp_path}/after"""
    return steps.split()


@needs_gstreamer
@pytest.mark.parametrize("name", ["NV12", "BGRx"])
def test_a_pipeline_gives_what_a_python_stream_gives(tmp_path, name):
    result = run(
        ["gst-launch-1.0", "-v", *pipeline(tmp_path, name, "key=hunter2 engine=cpu strength=0.9")]
    )
    assert result.returncode == 0, result.stderr
    assert b"hunter2" not in result.stdout + result.stderr
    before, after = (np.fromfile(tmp_path / file, np.uint8) for file in ("before", "after"))
    assert (before != after).any()
    stream = Protector("cpu", key="hunter2", strength=0.9).stream()
    for frame in before.reshape(3, -1):
        if name == "NV12":  # GStreamer pads rows to a multiple of 4
            rows = frame.reshape(-1, 252)[:, :250]
            stream.protect_picture(
                YuvPicture(rows[:256], rows[256:].reshape(128, 125, 2), matrix="bt601")
            )
        else:
            stream.protect_picture(PackedPicture(frame.reshape(256, 250, 4)))
    assert (before == after).all()


def through_element(tmp_path, frame, description="", before="", effort="realtime"):
    """One BGR frame, which `description` describes to rawvideoparse, after `mirageprotect`."""
    cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA).tofile(tmp_path / "in")
    height, width = frame.shape[:2]
    steps = f"""filesrc location={tmp_path}/in
        ! rawvideoparse format=bgrx width={width} height={height} {description} {before}
        ! mirageprotect key=test effort={effort} ! filesink location={tmp_path}/after"""
    result = run(["gst-launch-1.0", *steps.split()])
    assert result.returncode == 0, result.stderr
    return np.fromfile(tmp_path / "after", np.uint8).reshape(height, width, 4)[..., :3]


def streamed(*pictures, effort="realtime"):
    stream = Protector(key="test", effort=effort).stream()
    assert [len(stream.protect_picture(picture)) for picture in pictures] == [1] * len(pictures)


@needs_gstreamer
@pytest.mark.parametrize(
    ("tag", "turns"), [("rotate-90", 1), ("rotate-180", 2), ("flip-rotate-270", 3)]
)
def test_a_tagged_frame_is_changed_exactly_as_an_upright_one(tmp_path, tag, turns):
    tagger = f"! taginject tags=image-orientation={tag}"
    after = through_element(tmp_path, np.rot90(IMAGE, turns), before=tagger)
    streamed(PackedPicture(expected := IMAGE.copy()))
    assert (np.rot90(after, -turns) == expected).all()


@needs_gstreamer
def test_wide_pixels_at_the_thorough_effort(tmp_path):
    frame = cv2.resize(PORTRAIT, (128, 256), interpolation=cv2.INTER_AREA)
    after = through_element(tmp_path, frame, "pixel-aspect-ratio=2/1", effort="thorough")
    streamed(PackedPicture(frame, pixel_aspect=2), effort="thorough")
    assert (after == frame).all()


@needs_gstreamer
@pytest.mark.parametrize("first", [0, 1])
def test_each_field_of_an_interlaced_frame_is_changed_where_its_face_is(tmp_path, first):
    frame = PORTRAIT.copy()
    frame[1::2] = np.roll(PORTRAIT, 14, axis=1)[1::2]
    after = through_element(tmp_path, frame, f"interlaced=true top-field-first={not first}")
    assert rms(after[FACE_AREA], frame[FACE_AREA]) > 1
    streamed(*(PackedPicture(frame[top::2], pixel_aspect=0.5) for top in (first, 1 - first)))
    assert (after == frame).all()


@needs_gstreamer
@pytest.mark.parametrize(
    ("setting", "cause"), [("engine=nowhere", b"neither a backend"), ("strength=0", b"above 0")]
)
def test_an_element_that_cannot_start_passes_no_frame(tmp_path, setting, cause):
    result = run(["gst-launch-1.0", *pipeline(tmp_path, "NV12", setting)])
    assert result.returncode != 0
    assert cause in result.stderr
    assert not (tmp_path / "after").exists() or not (tmp_path / "after").read_bytes()


@needs_gstreamer
def test_a_buffer_that_cannot_be_protected_is_not_passed_on(tmp_path):
    (tmp_path / "in").write_bytes(frame_in("bgra").tobytes()[:-4000])
    steps = f"""filesrc location={tmp_path}/in blocksize=256000
        ! video/x-raw,format=BGRx,width=250,height=256,framerate=1/1
        ! mirageprotect ! filesink location={tmp_path}/after"""
    # gst-launch can miss its cue to quit when the very first buffer fails.
    assert b"too small" in run(["timeout", 15, "gst-launch-1.0", *steps.split()]).stderr
    assert (tmp_path / "after").read_bytes() == b""


@needs_gstreamer
def test_the_element_works_in_a_process_that_already_runs_python(tmp_path):
    code = """if True:
        import ctypes as c, sys
        gst = c.CDLL("libgstreamer-1.0.so.0")
        gst.gst_init(None, None)
        gst.gst_parse_launch.restype = gst.gst_element_get_bus.restype = c.c_void_p
        pipeline = c.c_void_p(gst.gst_parse_launch(sys.argv[1].encode(), None))
        playing, stopped, end_or_error = 4, 1, 3
        gst.gst_element_set_state(pipeline, playing)
        bus = c.c_void_p(gst.gst_element_get_bus(pipeline))
        gst.gst_bus_timed_pop_filtered(bus, c.c_uint64(60 * 10**9), end_or_error)
        gst.gst_element_set_state(pipeline, stopped)
        assert "mirage_sdk.cpp_glue" in sys.modules
    """
    result = run([sys.executable, "-c", code, " ".join(pipeline(tmp_path, "BGRx"))])
    assert result.returncode == 0, result.stderr
    after = np.fromfile(tmp_path / "after", np.uint8).reshape(3, 256, 250, 4)
    assert_only_face_changed(IMAGE, after[2, ..., :3], 0)
