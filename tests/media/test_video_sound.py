"""Sound is playable in every container, and what an edit trimmed off is gone."""

import av
import pytest
from clips import frames_of, numbered, numbers_of, passed_through, record, report_of, tones_of

from mirage_sdk.media.video.formats import CONTAINERS


def sound_codec_of(path):
    with av.open(str(path)) as container:
        return container.streams.audio[0].codec_context.codec.canonical_name


@pytest.mark.parametrize(
    "result", [".mp4", ".mkv", ".ts", ".mov", ".webm", ".avi", ".flv", ".wmv", ".mpg", ".3gp"]
)
def test_g711_is_converted_and_stays_in_step(tmp_path, result):
    path = record(tmp_path / "in.mov", numbered(15), sound=("pcm_alaw", 8000))
    output = passed_through(path, result)
    assert sound_codec_of(output) in CONTAINERS[result].playable_sound
    assert tones_of(output) == pytest.approx([0.2], abs=0.045 if result in ".avi.wmv" else 0.012)
    assert "sound was converted" in report_of(output)["notes"][0]


@pytest.mark.parametrize(
    ("suffix", "sound", "result"),
    [
        (".avi", ("pcm_mulaw", 8000), ".mp4"),
        (".avi", ("adpcm_ima_wav", 8000), ".mp4"),
        (".mkv", ("pcm_s16le", 44100), ".ts"),
        (".mp4", ("aac", 16000), ".webm"),
    ],
)
def test_other_sound_that_does_not_fit(tmp_path, suffix, sound, result):
    path = record(tmp_path / f"in{suffix}", numbered(15), sound=sound)
    assert tones_of(passed_through(path, result)) == pytest.approx(tones_of(path), abs=0.012)


@pytest.mark.parametrize("result", [".mov", ".mkv"])
@pytest.mark.parametrize("codec", ["aac", "pcm_s16le"])
@pytest.mark.parametrize("tone", [0.28, 0.6])
def test_sound_that_an_edit_list_hides_is_not_written(tmp_path, codec, tone, result):
    # Starting before 0 makes an edit list that hides the first 0.4 s.
    path = record(tmp_path / "in.mov", numbered(25), sound=(codec, 48000), start=-0.4, tone=tone)
    assert tones_of(path, ignore_editlist="1")
    output = passed_through(path, result)
    assert numbers_of(frames_of(output)) == list(range(10, 25))
    assert tones_of(output) == pytest.approx([0.2] * (tone > 0.4), abs=0.012)
    assert len(tones_of(output, ignore_editlist="1")) == (tone > 0.4)
    assert sound_codec_of(output) == codec


@pytest.mark.parametrize("codec", ["aac", "pcm_s16le"])
def test_sound_between_and_after_edits_is_not_written(tmp_path, codec):
    for tone in (0.45, 1.25):
        path = record(tmp_path / "in.mov", numbered(40), sound=(codec, 48000), tone=tone)
        path.write_bytes(with_edits(path.read_bytes(), [(0, 0.4), (0.8, 0.4)]))
        output = passed_through(path)
        assert numbers_of(frames_of(output)) == [*range(10), *range(20, 30)]
        assert tones_of(output, ignore_editlist="1") == []
        output.unlink()


def test_sound_that_is_trimmed_only_at_its_end_is_still_copied(tmp_path):
    path = record(tmp_path / "in.mov", numbered(25), sound=("aac", 48000), tone=0.45)
    path.write_bytes(with_edits(path.read_bytes(), [(0, 0.4)]))
    output = passed_through(path)
    assert tones_of(output, ignore_editlist="1") == []
    assert report_of(output)["notes"] == []


@pytest.mark.parametrize("result", [".mp4", ".mkv", ".ts"])
def test_amr_is_converted(tmp_path, result):
    # Not every FFmpeg encodes AMR, but any 31 bytes after this first one make 20 ms of it.
    (tmp_path / "in.amr").write_bytes(b"#!AMR\n" + (b"\x3c" + bytes(range(31))) * 20)
    parts = record(tmp_path / "in.mov", numbered(10)), tmp_path / "in.amr"
    path = tmp_path / "in.3gp"
    with (
        av.open(str(parts[0])) as video,
        av.open(str(parts[1])) as sound,
        av.open(str(path), "w") as target,
    ):
        streams = [
            target.add_stream_from_template(each.streams[0], opaque=True) for each in (video, sound)
        ]
        for source, stream in zip((video, sound), streams, strict=True):
            for packet in filter(lambda each: each.size, source.demux()):
                packet.stream = stream
                target.mux(packet)
    output = passed_through(path, result)
    assert sound_codec_of(output) == "aac"
    with av.open(str(output)) as container:
        seconds = sum(frame.samples / frame.rate for frame in container.decode(audio=0))
    assert seconds == pytest.approx(0.4, abs=0.05)


def with_edits(data, edits, scales=None):
    """A MOV, whose index is at its end, that shows only each (start, duration) in seconds."""
    scales, result = {} if scales is None else scales, b""
    while data:
        size, kind = int.from_bytes(data[:4], "big"), data[4:8]
        body, data = data[8:size], data[size:]
        if kind in (b"mvhd", b"trak"):
            header = body if kind == b"mvhd" else body[body.index(b"mdhd") + 4 :]
            scales[kind] = int.from_bytes(header[12:16], "big")
        if kind in (b"moov", b"trak", b"edts"):
            body = with_edits(body, edits, scales)
        elif kind == b"elst":
            lead, numbers = int.from_bytes(body[12:16], "big"), [0, len(edits)]
            for start, duration in edits:
                numbers += [duration * scales[b"mvhd"], lead + start * scales[b"trak"], 1 << 16]
            body = b"".join(round(number).to_bytes(4, "big") for number in numbers)
        result += (len(body) + 8).to_bytes(4, "big") + kind + body
    return result
