import json

import av
import cv2
import numpy as np
import pytest
from clips import assert_all_protected, protected

from helpers import PORTRAIT, mirage, read_clip, scene, write_clip

FRAMES = [np.roll(PORTRAIT[:, :240], index, axis=1) for index in range(6)]


def audio_packets(path):
    with av.open(str(path)) as container:
        packets = [p for p in container.demux() if p.stream.type == "audio" and p.size]
        return [[bytes(p) for p in packets if p.stream == s] for s in container.streams.audio]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".MOV", ".ts"])
def test_variable_frame_times_and_all_audio_are_kept(tmp_path, suffix):
    times = [0, 33, 70, 500, 520, 1400]
    path = write_clip(tmp_path / f"a: b{suffix}", FRAMES, times, audio=2)
    (before, old_times), (after, new_times) = read_clip(path), read_clip(output := protected(path))
    assert new_times == old_times
    assert_all_protected(before, after)
    assert len(audio_packets(output)) == 2
    assert audio_packets(output) == audio_packets(path)


@pytest.mark.parametrize("suffix", [".webm", ".avi", ".flv", ".wmv", ".mpg"])
def test_other_containers(tmp_path, suffix):
    assert_all_protected(
        FRAMES, read_clip(protected(write_clip(tmp_path / "in.mp4", FRAMES), suffix))[0]
    )


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotated_clips_come_out_upright(tmp_path, degrees, mirrored):
    stored = [np.rot90(np.fliplr(f) if mirrored else f, -degrees // 90) for f in FRAMES]
    output = protected(write_clip(tmp_path / "in.mp4", stored, rotation=(degrees, mirrored)))
    assert_all_protected(FRAMES, read_clip(output)[0])
    with av.open(str(output)) as container:
        assert next(container.decode(video=0)).rotation == 0


@pytest.mark.parametrize(
    ("codec", "pixels"),
    [("ffv1", "yuv420p"), ("ffv1", "bgr0"), ("ffv1", "gray"), ("mjpeg", "yuvj422p")],
)
def test_odd_sizes_and_other_pixel_formats(tmp_path, codec, pixels):
    path = write_clip(
        tmp_path / "in.mkv", [f[:255, :239] for f in FRAMES], codec=codec, pixels=pixels
    )
    assert_all_protected(read_clip(path)[0], read_clip(protected(path))[0])


def test_hdr_keeps_its_depth_and_tags(tmp_path):
    tags = {"color_primaries": 9, "color_trc": 18, "colorspace": 9, "color_range": 1}
    path = write_clip(tmp_path / "in.mov", FRAMES, codec="libx265", pixels="yuv420p10le", tags=tags)
    with av.open(str(output := protected(path))) as container:
        frame = next(container.decode(video=0))
    assert frame.format.name == "yuv420p10le"
    assert {name: getattr(frame, name) for name in tags} == tags
    assert_all_protected(read_clip(path)[0], read_clip(output)[0])


def test_a_second_video_stream_is_protected_too(tmp_path):
    output = protected(write_clip(tmp_path / "in.mkv", FRAMES, videos=2, audio=1))
    assert_all_protected(FRAMES, read_clip(output, video=1)[0])


def test_location_and_cover_art_are_dropped(tmp_path):
    clip = write_clip(tmp_path / "plain.mkv", FRAMES)
    cover = cv2.imencode(".jpg", PORTRAIT)[1].tobytes()
    with av.open(str(clip)) as source, av.open(str(tmp_path / "in.mkv"), "w") as target:
        target.metadata["location"] = "PRIVATE"
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.metadata["title"] = "PRIVATE"
        target.add_attachment("cover.jpg", "image/jpeg", cover)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    with av.open(str(output := protected(tmp_path / "in.mkv"))) as container:
        assert len(container.streams) == 1
    assert b"PRIVATE" not in output.read_bytes()
    assert cover[-200:] not in output.read_bytes()


def test_a_tag_that_is_not_utf_8_does_not_matter(tmp_path):
    path = write_clip(tmp_path / "in.mp4", FRAMES, audio=1)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert_all_protected(FRAMES, read_clip(protected(path))[0])


def test_stretches_without_a_face_are_reported(tmp_path, capsys):
    wall = scene((240, 256))
    protected(write_clip(tmp_path / "in.mp4", [wall, wall, *FRAMES[:3], wall]))
    (entry,) = json.loads((tmp_path / "report.json").read_text())["files"]
    assert entry["stretches_without_face"] == [[0, 0.08], [0.2, 0.24]]
    assert "no face found in 3 of 6 frames" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_clip_is_refused(tmp_path, capsys, suffix, damage):
    frames = [np.roll(PORTRAIT, index**2 % 17, axis=0) for index in range(50)]
    options = {"movflags": "faststart"} if suffix == ".mp4" else None
    path = write_clip(tmp_path / f"in{suffix}", frames, options=options)
    data = path.read_bytes()
    half = len(data) // 2
    path.write_bytes(
        data[:half] + (b"" if damage == "cut" else b"\x55" * 3000 + data[half + 3000 :])
    )
    assert mirage("protect", path, "-o", tmp_path / "out") == 1
    assert "cut short" in capsys.readouterr().err
    assert list((tmp_path / "out").iterdir()) == []
