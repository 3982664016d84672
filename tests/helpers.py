"""Pictures, clips and commands that several test files use."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from mirage_sdk import Face
from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.cli import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
YUNET = SHARED / "models/face_detection_yunet_2023mar.onnx"
needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the research data in ../shared"
)

PORTRAIT = read_portrait()
PORTRAIT.flags.writeable = False
# Model-labelled: YuNet's output for the portrait.
FACE = Face((82, 63, 174, 176), [[108, 101], [151, 104], [128, 126], [107, 143], [149, 145]])
FACE_AREA = np.s_[85:160, 95:165]


def mirage(*arguments):
    return main([str(argument) for argument in arguments])


def rms(first, second):
    return float(np.sqrt(np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)))


def assert_only_face_changed(before, after, noise=2.0):
    """For 8-bit pictures laid out as the portrait is."""
    before, after = np.asarray(before), np.asarray(after)
    assert before.shape == after.shape
    assert rms(before[FACE_AREA], after[FACE_AREA]) > 4.5  # more than any codec's noise
    assert rms(before[215:], after[215:]) <= noise
    assert abs(before[215:].mean() - after[215:].mean()) < 2.5  # FFmpeg rounds down


def assert_found(faces, *expected):
    assert len(faces) == len(expected)
    for face in expected:
        error = min(np.abs(each.landmarks - face.landmarks).mean() for each in faces)
        assert error < 0.05 * face.size


def assert_protected_alike(result, frame, protector):
    """Backends place landmarks a fraction of a pixel apart, so pixels are compared given those."""
    assert_found(result.faces, *protector.detect(frame))
    assert rms(result.frame, protector.protect(frame, faces=result.faces)) < 0.3


def moved(face, right=0, down=0, scale=1):
    box = np.array(face.box) * scale + (right, down, right, down)
    return Face(tuple(box), face.landmarks * scale + (right, down))


def scene(size, *placements):
    """A grey frame of (width, height) with the portrait at each (left, top, side)."""
    frame = np.full((size[1], size[0], 3), 120, np.uint8)
    for left, top, side in placements:
        small = cv2.resize(PORTRAIT, (side, side), interpolation=cv2.INTER_AREA)
        shift = np.float32([[1, 0, left], [0, 1, top]])
        cv2.warpAffine(small, shift, size, frame, borderMode=cv2.BORDER_TRANSPARENT)
    return frame


def write_clip(path, frames, times=None, codec="libx264", pixels="yuv420p", **extras):
    """`times` are in ms. Extras: audio and videos (counts), tags, rotation, options."""
    times = times or [40 * index for index in range(len(frames))]
    with av.open(str(path), "w", options=extras.get("options")) as container:
        sounds = [
            container.add_stream("aac", 16000, layout="mono") for _ in range(extras.get("audio", 0))
        ]
        videos = []
        for _ in range(extras.get("videos", 1)):
            options = {"crf": "10", "preset": "veryfast"}
            options |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
            video = container.add_stream(codec, 25, options if codec.startswith("libx") else {})
            encoder = video.codec_context
            encoder.height, encoder.width = frames[0].shape[:2]
            encoder.pix_fmt, encoder.time_base = pixels, Fraction(1, 1000)
            for name, value in extras.get("tags", {}).items():
                setattr(encoder, name, value)
            if "rotation" in extras:
                video.set_display_rotation(*extras["rotation"])
            videos.append(video)
        for image, time in zip(frames, times, strict=True):
            for video in videos:
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
                frame = frame.reformat(format=pixels)
                frame.pts, frame.time_base = time, Fraction(1, 1000)
                container.mux(video.encode(frame))
        for number, sound in enumerate(sounds):
            tone = np.sin(np.arange(16 * times[-1], dtype=np.float32) * 0.1 * (number + 1))
            frame = av.AudioFrame.from_ndarray(tone[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 16000, 0
            container.mux(sound.encode(frame))
        for stream in (*videos, *sounds):
            container.mux(stream.encode())
    return path


def read_clip(path, video=0):
    """The BGR frames, and their times in ms."""
    with av.open(str(path)) as container:
        frames = list(container.decode(video=video))
    return [f.to_ndarray(format="bgr24") for f in frames], [
        round((f.time or 0) * 1000) for f in frames
    ]
