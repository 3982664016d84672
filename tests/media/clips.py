"""Makes recordings of many kinds, and reads results as a player would."""

import json
import struct
from fractions import Fraction

import av
import numpy as np

from helpers import assert_only_face_changed, mirage

MILLISECOND = Fraction(1, 1000)
_TEXTURE = np.random.default_rng(0).integers(60, 100, (48, 64, 1), np.uint8).repeat(3, axis=2)
_BITS = np.arange(8)


def numbered(count, first=0):
    """Small faceless frames, each with its number along the top in black and white."""
    frames = [np.roll(_TEXTURE, number, axis=1) for number in range(first, first + count)]
    for number, frame in enumerate(frames, first):
        frame[:8] = 255 * (number >> _BITS & 1).repeat(8)[:, None]
    return frames


def numbers_of(frames):
    rows = (frame.to_ndarray(width=64, height=48, format="gray")[3, 4::8] for frame in frames)
    return [int(((row > 127) << _BITS).sum()) for row in rows]


def record(path, images, codec="libx264", sound=None, start=0, tone=0.2, **extras):
    """A clip of 25 frames a second from `start` s. `sound` is (codec, rate), silent until `tone`.

    Extras: pixels, encoder (attributes), options (the encoder's), format and muxer (its options),
    and retime(packet, number), which may change a video packet, timed in ms, before it is stored.
    """
    with av.open(str(path), "w", extras.get("format"), extras.get("muxer")) as container:
        options = {"libx265": {"x265-params": "log-level=none"}}.get(codec, {})
        options |= {"crf": "10", "preset": "veryfast"} if codec.startswith("libx") else {}
        video = container.add_stream(codec, 25, options | extras.get("options", {}))
        encoder = video.codec_context
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt, encoder.time_base = extras.get("pixels", "yuv420p"), Fraction(1, 25)
        encoder.bit_rate = 0 if codec.startswith("libx") else 4_000_000
        for name, value in extras.get("encoder", {}).items():
            setattr(encoder, name, value)
        audio = sound and container.add_stream(*sound, layout="mono")
        packets = []
        for number, image in enumerate(images):
            layout = "bgra" if image.shape[2] == 4 else "bgr24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), layout)
            frame = frame.reformat(format=encoder.pix_fmt)
            frame.pts, frame.time_base = round(25 * start) + number, Fraction(1, 25)
            packets += video.encode(extras.get("prepare", lambda each: each)(frame))
        packets += video.encode()
        for number, packet in enumerate(packets):
            packet.pts, packet.dts, packet.duration = 40 * packet.pts, 40 * packet.dts, 40
            packet.time_base = MILLISECOND
            extras.get("retime", lambda *_: None)(packet, number)
        if audio:
            rate = sound[1]
            times = np.arange(len(images) * rate // 25) / rate
            wave = 0.5 * np.sin(times * 4000) * (times >= tone) * (times < tone + 0.1)
            for first in range(0, len(wave), 960):
                part = wave[None, first : first + 960].astype(np.float32)
                frame = av.AudioFrame.from_ndarray(part, "fltp", "mono")
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts = round(start * rate) + first
                packets += audio.encode(frame)
            packets += audio.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * float(packet.time_base)))
    return path


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def with_box(path, parents, kind, body):
    """Add a box to the last of `parents` in an MP4 of one track, whose index is at its end."""
    data, box = bytearray(path.read_bytes()), struct.pack(">I4s", 8 + len(body), kind) + body
    start = data.rindex(b"moov") - 4
    for parent in parents:
        start = data.index(parent, start) - 4
        (size,) = struct.unpack_from(">I", data, start)
        struct.pack_into(">I", data, start, size + len(box))
    path.write_bytes(data[: start + size] + box + data[start + size :])
    return path


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def times_of(path):
    """In ms since the first frame."""
    frames = frames_of(path)
    return [round(1000 * (frame.time - frames[0].time)) for frame in frames]


def duration_of(path):
    with av.open(str(path)) as container:
        return container.duration / av.time_base


def tones_of(path, **options):
    """When each tone starts, in seconds since the first frame."""
    with av.open(str(path)) as container:
        packet = next(container.demux(video=0))
        # AVI and ASF have no playing times, and FFmpeg guesses them a frame late.
        ticks = packet.dts if container.format.name in ("avi", "asf") else packet.pts
        zero = ticks * float(packet.time_base)
    loud = []
    with av.open(str(path), options=options) as container:
        for frame in container.decode(audio=0):
            (plain,) = av.AudioResampler("flt", "mono").resample(frame)
            loud += [*frame.time + np.flatnonzero(abs(plain.to_ndarray()[0]) > 0.2) / frame.rate]
    return [now - zero for last, now in zip([-9, *loud], loud, strict=False) if now - last > 0.1]


def protected(path, suffix=None, *options):
    output = path.with_name(f"out{suffix or path.suffix}")
    report = path.with_name("report.json")
    assert mirage("protect", path, "-o", output, "--report", report, *options) == 0
    return output


def passed_through(path, suffix=None):
    """The result for a clip with no face."""
    return protected(path, suffix, "--keep-faceless", "--effort", "realtime")


def report_of(output):
    (entry,) = json.loads(output.with_name("report.json").read_text())["files"]
    return entry


def refusal(path, capsys):
    """What the user is told about a file of which nothing is written."""
    assert mirage("protect", path, "-o", path.parent / "out", "--keep-faceless") == 1
    assert not any((path.parent / "out").glob("*"))
    return capsys.readouterr().err


def assert_all_protected(before, after, noise=6):
    assert len(before) == len(after)
    for old, new in zip(before, after, strict=True):
        assert_only_face_changed(old, new, noise)
