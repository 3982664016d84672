"""As a player shows the result, its faces are changed and it looks like the original."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import (
    assert_all_protected,
    frames_of,
    joined,
    numbered,
    numbers_of,
    passed_through,
    protected,
    record,
    report_of,
    times_of,
    with_box,
)

from helpers import PORTRAIT, read_clip
from mirage_sdk.media.video.filters import Filters
from mirage_sdk.media.video.viewing import side_data_of

FRAMES = [np.roll(PORTRAIT, shift, axis=1) for shift in range(2)]


def shown(path):
    """The frames in square pixels, at the portrait's height."""
    with av.open(str(path)) as container:
        aspect = float(container.streams.video[0].sample_aspect_ratio or 1)
    frames = read_clip(path)[0]
    size = round(frames[0].shape[1] * aspect * 256 / frames[0].shape[0]), 256
    return [cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC) for frame in frames]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_clip_stored_sideways_without_a_tag(tmp_path, turns):
    output = protected(record(tmp_path / "in.mp4", [np.rot90(each, turns) for each in FRAMES]))
    assert_all_protected(FRAMES, [np.rot90(each, -turns) for each in read_clip(output)[0]])


@pytest.mark.parametrize("result", [".mp4", ".mkv", ".webm"])
@pytest.mark.parametrize("size", [(128, 256), (512, 256)])
def test_pixels_that_are_not_square(tmp_path, size, result):
    stored = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in FRAMES]
    aspect = {"sample_aspect_ratio": Fraction(256, size[0])}
    path = record(tmp_path / "in.mp4", stored, encoder=aspect)
    assert_all_protected(shown(path), shown(protected(path, result)))


@pytest.mark.parametrize(("order", "result"), [("tff", ".ts"), ("bff", ".mp4"), ("tff", ".avi")])
def test_each_field_of_interlaced_motion_becomes_a_protected_frame(tmp_path, order, result):
    moments = [np.roll(PORTRAIT, 12 * number - 18, axis=1) for number in range(4)]
    woven = [moments[0].copy(), moments[2].copy()]
    later = np.s_[1::2] if order == "tff" else np.s_[::2]
    woven[0][later], woven[1][later] = moments[1][later], moments[3][later]
    path = record(
        tmp_path / "in.ts",
        woven,
        pixels="yuv422p",
        options={"flags": "+ildct+ilme"},
        prepare=lambda frame: Filters(frame, [("setfield", order)]).run(frame)[0],
    )
    output = protected(path, result)
    assert times_of(output) == [0, 20, 40, 60]
    frames = frames_of(path)
    player = Filters(frames[0], [("bwdif", "send_field")])
    played = [field for each in (*frames, None) for field in player.run(each)]
    before = [field.reformat(format="yuv420p").to_ndarray(format="bgr24") for field in played]
    assert_all_protected(
        *(
            [np.roll(each, 18 - 12 * number, axis=1) for number, each in enumerate(clip)]
            for clip in (before, read_clip(output)[0])
        ),
        noise=8,
    )
    assert report_of(output)["frames_without_face"] == 0


@pytest.mark.parametrize("result", [".mp4", ".mkv", ".webm", ".ts", ".flv", ".avi"])
@pytest.mark.parametrize(("codec", "pixels"), [("libx264", "yuv420p"), ("libx265", "yuv420p10le")])
def test_each_frame_keeps_its_own_size(tmp_path, codec, pixels, result):
    if codec == "libx265" and result == ".avi":
        pixels = "yuv420p"
    sizes = [(64, 48)] * 4 + [(96, 160)] * 4 + [(64, 48)] * 4
    images = [cv2.resize(each, size) for each, size in zip(numbered(12), sizes, strict=True)]
    parts = [
        record(tmp_path / f"{n}.ts", images[n : n + 4], codec, pixels=pixels) for n in (0, 4, 8)
    ]
    output = passed_through(joined(tmp_path / "in.ts", *parts), result)
    frames = frames_of(output)
    assert [(frame.width, frame.height) for frame in frames] == sizes
    assert numbers_of(frames) == list(range(12))
    assert times_of(output) == [40 * number for number in range(12)]
    if result in (".mp4", ".mkv", ".webm"):
        with av.open(str(output)) as player:
            for number in (5, 1, 9):
                player.seek(40_000 * number + 10_000)
                frame = next(player.decode(video=0))
                assert ((frame.width, frame.height), *numbers_of([frame])) == (
                    sizes[number],
                    number - 1,
                )


def test_a_face_is_protected_after_the_shape_and_aspect_change(tmp_path):
    narrow = [cv2.resize(frame, (128, 256), interpolation=cv2.INTER_AREA) for frame in FRAMES]
    first = record(tmp_path / "1.ts", numbered(5))
    second = record(tmp_path / "2.ts", narrow, encoder={"sample_aspect_ratio": Fraction(2)})
    after = read_clip(protected(joined(tmp_path / "in.ts", first, second), ".webm"))[0]
    assert after[0].shape == (48, 64, 3)
    assert_all_protected(shown(second), after[5:])


@pytest.mark.parametrize(
    ("codec", "pixels", "expected"),
    [
        ("mjpeg", "yuvj422p", "yuv420p"),
        ("libx264", "yuv444p", "yuv420p"),
        ("prores_ks", "yuv422p10le", "yuv420p10le"),
        ("ffv1", "yuv444p12le", "yuv420p10le"),
    ],
)
def test_results_are_420_of_8_or_10_bits(tmp_path, codec, pixels, expected):
    path = record(tmp_path / "in.mkv", numbered(3, 20), codec, pixels=pixels)
    frames = frames_of(passed_through(path, ".mp4"))
    assert {frame.format.name for frame in frames} == {expected}
    assert numbers_of(frames) == [20, 21, 22]


@pytest.mark.parametrize(("result", "shape"), [(".mp4", (48, 64)), (".webm", (47, 63))])
def test_an_odd_size_stays_playable(tmp_path, result, shape):
    path = record(tmp_path / "in.mkv", [each[:47, :63] for each in numbered(3)], "ffv1")
    frames = frames_of(passed_through(path, result))
    assert {(f.format.name, f.height, f.width) for f in frames} == {("yuv420p", *shape)}
    assert numbers_of(frames) == [0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "codec", "pixels"),
    [(".mov", "prores_ks", "yuva444p10le"), (".mov", "png", "rgba"), (".webm", "vp9", "yuva420p")],
)
def test_what_was_transparent_stays_hidden(tmp_path, suffix, codec, pixels):
    image = np.full((48, 64, 4), (60, 120, 200, 255), np.uint8)
    image[:, 32:, 3] = 0
    output = passed_through(record(tmp_path / f"in{suffix}", [image] * 2, codec, pixels=pixels))
    frame = read_clip(output)[0][0].astype(int)
    assert abs(frame[:, :28] - image[0, 0, :3]).max() < 8
    assert frame[:, 36:].max() < 8
    assert report_of(output)["dropped_streams"] == ["transparency"]


@pytest.mark.parametrize("result", [".mp4", ".mkv", ".ts", ".webm"])
def test_hdr_keeps_its_mastering_data(tmp_path, result):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:master-display={display}:max-cll=1000,400"}
    path = record(
        tmp_path / "in.mp4", numbered(4), "libx265", pixels="yuv420p10le", options=options
    )
    before, after = (
        side_data_of(frames_of(each)[0]) for each in (path, passed_through(path, result))
    )
    assert after["CONTENT_LIGHT_LEVEL"] == before["CONTENT_LIGHT_LEVEL"]
    old, new = (
        np.divide(*np.frombuffer(each["MASTERING_DISPLAY_METADATA"], np.int32, 20).reshape(-1, 2).T)
        for each in (before, after)
    )
    assert new == pytest.approx(old)


@pytest.mark.parametrize("result", [".mp4", ".mkv", ".webm"])
def test_a_360_degree_stereo_clip_keeps_its_projection(tmp_path, result):
    # The first version of the format: XML in a box at the end of the track.
    xml = (
        b"<GSpherical:Spherical>true</GSpherical:Spherical>"
        b"<GSpherical:Stitched>true</GSpherical:Stitched>"
        b"<GSpherical:StitchingSoftware>PRIVATE</GSpherical:StitchingSoftware>"
        b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
        b"<GSpherical:StereoMode>top-bottom</GSpherical:StereoMode>"
    )
    body = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + xml
    path = with_box(record(tmp_path / "in.mp4", numbered(4)), [b"moov", b"trak"], b"uuid", body)
    output = passed_through(path, result)
    before, after = (side_data_of(frames_of(each)[0]) for each in (path, output))
    assert (after["SPHERICAL"], after["STEREO3D"]) == (before["SPHERICAL"], before["STEREO3D"])
    assert times_of(output) == [0, 40, 80, 120]
    assert b"PRIVATE" not in output.read_bytes()
