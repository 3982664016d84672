"""Recorders' formats and unfinished recordings are accepted; real loss and huge frames are not."""

import av
import numpy as np
import pytest
from clips import (
    frames_of,
    joined,
    numbered,
    numbers_of,
    passed_through,
    record,
    refusal,
    report_of,
    times_of,
)

from helpers import mirage
from mirage_sdk.media.video import tracks

NO_B_FRAMES = {"bf": "0"}


def video_packets(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def noisy(count):
    """Numbered frames that each fill many of a transport stream's packets."""
    noise = np.random.default_rng(0).integers(0, 2, (count, 48, 64, 1), np.uint8)
    return [frame + 40 * each for frame, each in zip(numbered(count), noise, strict=True)]


@pytest.mark.parametrize(
    ("name", "codec", "extras"),
    [
        ("a.h264", "libx264", {}),
        ("a.265", "libx265", {"format": "hevc"}),
        ("a.m2v", "mpeg2video", {"options": {"bf": "2"}}),
        ("a.mjpeg", "mjpeg", {"pixels": "yuvj420p"}),
        ("a.mxf", "mpeg2video", {}),
        ("a.MOD", "mpeg2video", {"format": "vob"}),
        ("a.ivf", "libvpx", {}),
        ("a.nut", "ffv1", {}),
        ("a.y4m", "rawvideo", {}),
    ],
)
def test_recorders_formats_become_mp4(tmp_path, name, codec, extras):
    (tmp_path / "card").mkdir()
    record(tmp_path / "card" / name, numbered(8), codec, **extras)
    assert mirage("protect", tmp_path / "card", "-o", tmp_path / "out", "--keep-faceless") == 0
    output = tmp_path / "out" / f"{name}.mp4"
    assert numbers_of(frames_of(output)) == list(range(8))
    assert times_of(output) == [40 * number for number in range(8)]


def test_a_named_video_is_read_whatever_its_suffix(tmp_path):
    path = record(tmp_path / "dump.bin", numbered(3), format="mpegts")
    assert numbers_of(frames_of(passed_through(path, ".mp4"))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "codec", "extras"),
    [
        (".ts", "libx264", {}),
        (".ts", "libx264", {"muxer": {"omit_video_pes_length": "0"}}),
        (".ts", "libx265", {}),
        (".ts", "mpeg2video", {}),
        (".h264", "libx264", {}),
        (".hevc", "libx265", {}),
        (".mkv", "libx264", {}),
        (".flv", "libx264", {}),
        (".avi", "mjpeg", {"pixels": "yuvj420p"}),
        (".mp4", "libx264", {"muxer": {"movflags": "faststart"}}),
        (".mp4", "libx264", {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
    ],
)
def test_an_unfinished_last_frame_is_left_out(tmp_path, suffix, codec, extras):
    path = record(tmp_path / f"in{suffix}", noisy(10), codec, options=NO_B_FRAMES, **extras)
    position, size = video_packets(path)[-1]
    path.write_bytes(path.read_bytes()[: position + size // 2])
    output = passed_through(path, ".mov")
    assert times_of(output) == [40 * number for number in range(9)]
    assert report_of(output)["notes"] == ["its last frame is unfinished and was left out"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".avi", ".flv", ".wmv", ".mpg"])
def test_a_whole_recording_gets_no_note(tmp_path, suffix):
    codec = "libx264" if suffix not in (".wmv", ".mpg") else "mpeg4"
    path = record(tmp_path / f"in{suffix}", numbered(4), codec, ("libmp3lame", 44100))
    output = passed_through(path)
    assert numbers_of(frames_of(output)) == [0, 1, 2, 3]
    assert report_of(output)["notes"] == []


def test_an_unfinished_recording_may_be_followed_by_another(tmp_path):
    first, second = (record(tmp_path / f"{n}.ts", noisy(6), options=NO_B_FRAMES) for n in "12")
    first.write_bytes(first.read_bytes()[: -188 * 3])
    assert len(frames_of(passed_through(joined(tmp_path / "in.ts", first, second)))) == 11


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_capture_may_start_between_key_frames(tmp_path, codec):
    options = {
        "g": "5",
        "bf": "0",
    }
    options |= {"x264-params": "scenecut=0"} if codec == "libx264" else {}
    path = record(tmp_path / "in.ts", numbered(15), codec, options=options)
    path.write_bytes(path.read_bytes()[video_packets(path)[2][0] :])
    output = passed_through(path)
    assert numbers_of(frames_of(output)) == list(range(5, 15))
    assert "between key frames" in report_of(output)["notes"][0]


@pytest.mark.parametrize(
    ("suffix", "codec", "extras"),
    [
        (".mkv", "libx264", {}),
        (".flv", "libx264", {}),
        (".avi", "mjpeg", {"pixels": "yuvj420p"}),
        (".mp4", "libx264", {"muxer": {"movflags": "faststart"}}),
    ],
)
def test_a_file_that_lacks_several_frames_is_refused(tmp_path, capsys, suffix, codec, extras):
    path = record(tmp_path / f"in{suffix}", noisy(12), codec, **extras)
    path.write_bytes(path.read_bytes()[: video_packets(path)[6][0] + 50])
    assert "cut short" in refusal(path, capsys)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_transport_stream_with_a_hole_is_refused(tmp_path, capsys, codec):
    path = record(tmp_path / "in.ts", noisy(12), codec)
    data, hole = path.read_bytes(), video_packets(path)[5][0] + 188
    path.write_bytes(data[:hole] + data[hole + 376 :])
    assert "damaged" in refusal(path, capsys)


def test_frames_beyond_8k_are_refused_from_the_header(tmp_path, capsys):
    (path := tmp_path / "in.y4m").write_bytes(b"YUV4MPEG2 W8192 H8192 F25:1 C420\n")
    assert "67 megapixels and the limit for video is 40" in refusal(path, capsys)


def test_frames_that_grow_past_the_limit_are_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_FRAME_PIXELS", 64 * 48)
    small = record(tmp_path / "1.ts", numbered(40))
    large = record(tmp_path / "2.ts", [np.zeros((96, 128, 3), np.uint8)] * 3)
    assert "limit for video" in refusal(joined(tmp_path / "in.ts", small, large), capsys)
