"""Every frame keeps its time, and the sound stays in step."""

import pytest
from clips import (
    duration_of,
    frames_of,
    joined,
    numbered,
    numbers_of,
    passed_through,
    record,
    refusal,
    times_of,
    tones_of,
)

AAC = "aac", 48000


def steady(count):
    return [40 * number for number in range(count)]


def in_step(*times):
    return pytest.approx(list(times), abs=0.012)


@pytest.mark.parametrize(
    ("source", "result"), [(".mp4", ".mp4"), (".mp4", ".webm"), (".mkv", ".mp4"), (".mp4", ".ts")]
)
@pytest.mark.parametrize("codec", [("libx264", "yuv420p"), ("libx265", "yuv420p10le")])
def test_a_held_last_frame_is_held(tmp_path, codec, source, result):
    def hold(packet, number):
        packet.duration = 3000 if number == 9 else 40

    path = record(
        tmp_path / f"in{source}",
        numbered(10),
        codec[0],
        pixels=codec[1],
        options={"bf": "0"},
        retime=hold,
    )
    output = passed_through(path, result)
    assert duration_of(output) == pytest.approx(3.36, abs=0.045 if result == ".ts" else 0.001)
    assert times_of(output)[:10] == steady(10)


@pytest.mark.parametrize(("suffix", "start"), [(".ts", 3600), (".mkv", 3600), (".ts", 95443.4)])
def test_a_result_starts_at_zero_whatever_the_clock_said(tmp_path, suffix, start):
    path = record(tmp_path / f"in{suffix}", numbered(15), sound=AAC, start=start)  # 2^33 wraps
    output = passed_through(path, ".mp4")
    assert duration_of(output) == pytest.approx(0.6, abs=0.03)
    assert times_of(output) == steady(15)
    assert tones_of(output) == in_step(*tones_of(path))


@pytest.mark.parametrize("suffix", [".ts", ".mkv"])
@pytest.mark.parametrize(
    ("strays", "error"), [([5], 300), ([5], 3_600_000), ([5, 6], 20_000), ([1], 5000)]
)
def test_a_bad_timestamp_moves_no_other_frame(tmp_path, suffix, strays, error):
    def spoil(packet, number):
        packet.pts += error * (number in strays)

    path = record(tmp_path / f"in{suffix}", numbered(15), options={"bf": "0"}, retime=spoil)
    output = passed_through(path, ".mp4")
    assert times_of(output) == steady(15)
    assert numbers_of(frames_of(output)) == list(range(15))


def with_times_moved(path, stream_id, numbers, seconds):
    """Change times in a transport stream's bytes, as no muxer would write them."""
    data, start = bytearray(path.read_bytes()), -1
    for number in range(max(numbers) + 1):
        start = data.index(bytes([0, 0, 1, stream_id]), start + 1)
        fields = [start + 9, start + 14][: 1 + bool(data[start + 7] & 0x40)]
        for at in fields if number in numbers else []:
            old = int.from_bytes(data[at : at + 5], "big")  # 3, 15 and 15 bits, each with a marker
            time = (old >> 33 & 7) << 30 | (old >> 17 & 0x7FFF) << 15 | old >> 1 & 0x7FFF
            time += 90_000 * seconds
            new = (time >> 30) << 33 | (time >> 15 & 0x7FFF) << 17 | (time & 0x7FFF) << 1
            data[at : at + 5] = (old & 0xF100010001 | new).to_bytes(5, "big")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("seconds", [3600, -50])
@pytest.mark.parametrize(
    ("stream_id", "number"), [(0xE0, 0), (0xE0, 1), (0xE0, 6), (0xE0, 14), (0xC0, 0), (0xC0, 1)]
)
def test_a_stray_packet_anywhere_in_picture_or_sound(tmp_path, stream_id, number, seconds):
    muxer = {"pes_payload_size": "0"}  # a time for each audio packet
    path = record(tmp_path / "in.ts", numbered(15), sound=AAC, start=100, muxer=muxer)
    output = passed_through(with_times_moved(path, stream_id, [number], seconds), ".mp4")
    assert times_of(output) == steady(15)
    assert frames_of(output)[0].time == 0
    assert tones_of(output) == in_step(0.2)
    assert duration_of(output) == pytest.approx(0.6, abs=0.03)


def test_a_clock_that_is_set_between_key_frames_loses_no_frame(tmp_path):
    path = record(tmp_path / "in.ts", numbered(15), start=100)
    output = passed_through(with_times_moved(path, 0xE0, range(7, 15), 3600), ".mp4")
    assert numbers_of(frames_of(output)) == list(range(15))
    assert times_of(output) == steady(15)


@pytest.mark.parametrize("codec", ["libx264", "mpeg4"])
@pytest.mark.parametrize("result", [".mp4", ".avi"])
def test_b_frames_in_avi_are_not_late(tmp_path, codec, result):
    path = record(
        tmp_path / "in.avi", numbered(15), codec, ("pcm_s16le", 48000), options={"bf": "2"}
    )
    output = passed_through(path, result)
    assert times_of(output) == steady(15)
    assert numbers_of(frames_of(output)) == list(range(15))
    assert tones_of(output) == in_step(*tones_of(path))


@pytest.mark.parametrize("result", [".ts", ".mp4"])
@pytest.mark.parametrize("starts", [(0, 0, 0), (500, 20, 7000)])
def test_joined_recordings_follow_each_other(tmp_path, starts, result):
    parts = [
        record(tmp_path / f"{n}.ts", numbered(10, 10 * n), sound=AAC, start=start)
        for n, start in enumerate(starts)
    ]
    output = passed_through(joined(tmp_path / "in.ts", *parts), result)
    assert numbers_of(frames_of(output)) == list(range(30))
    assert times_of(output) == steady(30)
    assert tones_of(output) == in_step(0.2, 0.6, 1.0)


def test_joined_recordings_may_differ_in_sound(tmp_path):
    first = record(tmp_path / "1.ts", numbered(10), sound=AAC)
    second = record(tmp_path / "2.ts", numbered(10, 10), sound=("aac", 32000))
    output = passed_through(joined(tmp_path / "in.ts", first, second), ".mp4")
    assert numbers_of(frames_of(output)) == list(range(20))
    assert tones_of(output) == in_step(0.2, 0.6)


def test_a_joined_recording_whose_streams_are_renumbered_is_not_lost_unnoticed(tmp_path, capsys):
    first = record(tmp_path / "1.ts", numbered(10))
    second = record(tmp_path / "2.ts", numbered(10), muxer={"mpegts_start_pid": "400"})
    assert "separately" in refusal(joined(tmp_path / "in.ts", first, second), capsys)


def test_joined_program_streams(tmp_path):
    parts = [
        record(tmp_path / f"{n}.mpg", numbered(15, 15 * n), "mpeg2video", ("mp2", 48000))
        for n in range(2)
    ]
    output = passed_through(joined(tmp_path / "in.mpg", *parts), ".mp4")
    assert numbers_of(frames_of(output)) == list(range(30))
    assert tones_of(output) == in_step(0.2, 0.8)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("count", [1, 2])
def test_the_shortest_clips(tmp_path, codec, count):
    pixels = "yuv420p" if codec == "libx264" else "yuv420p10le"
    path = record(
        tmp_path / "in.mp4", numbered(count), codec, AAC, pixels=pixels, options={"bf": "0"}
    )
    output = passed_through(path)
    assert times_of(output) == steady(count)
    assert duration_of(output) == pytest.approx(0.04 * count, abs=0.01)
