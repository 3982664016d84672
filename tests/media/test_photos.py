import io
import json

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageSequence

from helpers import (
    FACE_AREA,
    PORTRAIT,
    SHARED,
    YUNET,
    assert_only_face_changed,
    mirage,
    needs_shared,
    rms,
)
from mirage_sdk.media.photo.reader import read_photo

IMAGE = Image.fromarray(PORTRAIT[..., ::-1])
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# What a camera stores for each EXIF orientation of an upright picture.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def protected(path, *options):
    output = path.parent / "out" / path.name
    assert mirage("protect", path, "-o", output, "--key", "k", *options) == 0
    return output


def oriented(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("suffix", ["JPG", "png", "webp", "heic", "avif", "tiff", "bmp", "gif"])
def test_each_format_keeps_its_format_and_profile(tmp_path, suffix):
    path = tmp_path / f"été 写真 $(x).{suffix}"
    IMAGE.save(path, icc_profile=PROFILE)
    with Image.open(path) as before, Image.open(protected(path)) as after:
        assert after.format == before.format
        assert after.info.get("icc_profile") == before.info.get("icc_profile")
        noise = 0 if suffix in ("png", "tiff", "bmp") else 3.5
        assert_only_face_changed(before.convert("RGB"), after.convert("RGB"), noise)


@pytest.mark.parametrize(
    ("mode", "suffix", "result"),
    [
        ("L", "jpg", "L"),
        ("LA", "png", "LA"),
        ("RGBA", "png", "RGBA"),
        ("RGBA", "webp", "RGBA"),
        ("P", "png", "RGB"),
        ("CMYK", "jpg", "CMYK"),
        ("CMYK", "tif", "CMYK"),
    ],
)
def test_modes(tmp_path, mode, suffix, result):
    image, path = IMAGE.convert(mode), tmp_path / f"in.{suffix}"
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").point(lambda value: max(value, 1)))
    image.save(path)
    with Image.open(path) as before, Image.open(protected(path)) as after:
        assert after.mode == result
        assert_only_face_changed(before.convert("RGB"), after.convert("RGB"), 3)
        assert (
            np.array(after.convert("RGBA"))[..., 3] == np.array(before.convert("RGBA"))[..., 3]
        ).all()


def test_cmyk_with_heavy_black_gets_the_change_of_rgb(tmp_path):
    rgb = np.array(IMAGE).astype(float)
    white = rgb.max(axis=2, keepdims=True).clip(1)
    inks = np.rint(255 - np.dstack([rgb * 255 / white, white])).astype(np.uint8)
    Image.frombytes("CMYK", IMAGE.size, inks.tobytes()).save(tmp_path / "inks.tif")
    Image.open(tmp_path / "inks.tif").convert("RGB").save(tmp_path / "light.png")
    results = [
        Image.open(protected(tmp_path / name)).convert("RGB") for name in ("inks.tif", "light.png")
    ]
    assert rms(*results) < 0.5


@pytest.mark.parametrize(
    ("suffix", "orientation"),
    [
        *(("jpg", each) for each in STORED),
        *((s, 6) for s in ("png", "webp", "heic", "avif", "tif")),
    ],
)
def test_orientations_come_out_upright(tmp_path, suffix, orientation):
    upright, path = np.array(IMAGE)[:, :240], tmp_path / f"in.{suffix}"
    Image.fromarray(STORED[orientation](upright)).save(path, exif=oriented(orientation), quality=90)
    with Image.open(protected(path)) as after:
        assert after.getexif().get(ExifTags.Base.Orientation, 1) == 1
        assert_only_face_changed(upright, after, 5)


def test_a_photo_stored_sideways_without_a_tag(tmp_path):
    IMAGE.rotate(90).save(tmp_path / "in.png")
    assert_only_face_changed(IMAGE, Image.open(protected(tmp_path / "in.png")).rotate(-90), 0)


@pytest.mark.parametrize(
    "kind", ["grey.png", "rgb.png", "rgba.png", "rgb.tif", "turned.tif", "rgb.heic", "rgb.avif"]
)
def test_high_bit_depths(tmp_path, kind):
    path = tmp_path / kind
    deep = (
        np.array(IMAGE.convert({"grey": "L", "rgba": "RGBA"}.get(path.stem, "RGB"))).astype(
            np.uint16
        )
        * 256
        + 64
    )
    if path.suffix == ".tif":
        orientation = 6 if path.stem == "turned" else 1
        tags = [(274, "H", 1, orientation)]
        tifffile.imwrite(
            path, STORED[orientation](deep), photometric="rgb", iccprofile=PROFILE, extratags=tags
        )
    elif path.suffix == ".heic":
        pillow_heif.from_bytes("RGB;16", IMAGE.size, deep.tobytes()).save(path, quality=90)
    elif path.suffix == ".avif":
        if not cv2.haveImageWriter(".avif"):
            pytest.skip("this OpenCV has no AVIF")
        cv2.imwrite(str(path), deep[..., ::-1] >> 6, [cv2.IMWRITE_AVIF_DEPTH, 10])
    else:
        cv2.imwrite(str(path), deep if deep.ndim == 2 else deep[..., [2, 1, 0, 3][: deep.shape[2]]])
    after = read_photo(protected(path))
    assert after.pages[0].dtype == np.uint16
    assert_only_face_changed(
        deep / 257, after.pages[0] / 257, 0 if path.suffix in (".png", ".tif") else 4
    )
    assert after.settings.get("icc_profile") == read_photo(path).settings.get("icc_profile")


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "avif", "tif"])
def test_every_frame_is_protected(tmp_path, suffix):
    frames = [Image.fromarray(np.roll(IMAGE, 4 * index, axis=1)) for index in range(3)]
    path = tmp_path / f"in.{suffix}"
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=[50, 200, 80], loop=2)
    with Image.open(path) as before, Image.open(protected(path)) as after:
        assert (after.n_frames, after.info.get("loop")) == (3, before.info.get("loop"))
        for old, new in zip(*map(ImageSequence.Iterator, (before, after)), strict=True):
            assert_only_face_changed(old.convert("RGB"), new.convert("RGB"), 4)
            assert new.info.get("duration") == old.info.get("duration")
    assert mirage("protect", path, "-o", tmp_path / "flat.jpg") == 1


@pytest.mark.parametrize("suffix", ["jpg", "mpo", "png", "webp", "heic", "avif", "tif"])
def test_no_tag_thumbnail_or_trailer_survives(tmp_path, suffix):
    path, thumbnail, exif = tmp_path / f"in.{suffix}", io.BytesIO(), Image.Exif()
    IMAGE.save(thumbnail, "JPEG")
    exif[ExifTags.Base.Artist] = "PRIVATE name"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "PRIVATE place"
    extras = {"mpo": {"save_all": True, "append_images": [IMAGE]}, "heic": {"thumbnails": [64]}}
    IMAGE.save(
        path, exif=exif, xmp=b"<x>PRIVATE tag</x>", comment=b"PRIVATE", **extras.get(suffix, {})
    )
    if suffix == "jpg":
        path.write_bytes(path.read_bytes() + b"PRIVATE trailer" + thumbnail.getvalue())
    assert b"PRIVATE" in path.read_bytes()
    output = protected(path)
    assert b"PRIVATE" not in output.read_bytes()
    assert output.read_bytes().count(b"\xff\xd8\xff\xe0") == (suffix in ("jpg", "mpo"))
    with Image.open(output) as after:
        assert getattr(after, "n_frames", 1) == 1
        assert not after.info.get("thumbnails")


@pytest.mark.parametrize("level", [np.uint8(1), np.uint16(257)])
def test_a_scan_keeps_its_print_size(tmp_path, level):
    tifffile.imwrite(tmp_path / "in.tif", PORTRAIT[..., ::-1] * level, resolution=(600, 600))
    assert mirage("protect", tmp_path / "in.tif", "-o", tmp_path / "out.tif") == 0
    with Image.open(tmp_path / "out.tif") as result:
        assert result.info["dpi"] == (600, 600)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiffs_thumbnail_and_spare_channel_are_dropped(tmp_path, dtype):
    pixels = np.dstack([IMAGE, IMAGE.convert("L")]).astype(dtype) * (np.iinfo(dtype).max // 255)
    with tifffile.TiffWriter(tmp_path / "in.tif") as tiff:
        tiff.write(pixels, photometric="rgb", extrasamples=["unspecified"])
        tiff.write(pixels[::8, ::8, :3], photometric="rgb", subfiletype=1)
    assert [page.shape for page in read_photo(protected(tmp_path / "in.tif")).pages] == [
        (256, 256, 3)
    ]


@pytest.mark.parametrize(
    "layout", [{"photometric": "miniswhite"}, {"photometric": "rgb", "planarconfig": "separate"}]
)
def test_16_bit_layouts_that_would_be_misread_are_refused(tmp_path, capsys, layout):
    tifffile.imwrite(tmp_path / "in.tif", np.ones((3, 40, 40), np.uint16), **layout)
    assert mirage("protect", tmp_path / "in.tif", "-o", tmp_path / "out", "--keep-faceless") == 1
    assert "convert it" in capsys.readouterr().err


@needs_shared
def test_yunet_is_tried_sideways_too(tmp_path):
    IMAGE.rotate(90).save(tmp_path / "in.png")
    IMAGE.save(tmp_path / "upright.png")
    turned, upright = (
        Image.open(protected(tmp_path / name, "--detector", YUNET))
        for name in ("in.png", "upright.png")
    )
    assert rms(turned.rotate(-90), upright) < 0.3


def test_the_content_decides_how_a_file_is_read(tmp_path):
    IMAGE.save(tmp_path / "really_webp.jpg", "WEBP", lossless=True)
    assert_only_face_changed(IMAGE, Image.open(protected(tmp_path / "really_webp.jpg")), 3)


def test_each_photo_gets_a_fresh_key_unless_one_is_given(tmp_path):
    for name in "ab":
        IMAGE.save(tmp_path / f"{name}.png")
    for folder, options in (("fresh", []), ("keyed", ["--key", "k"])):
        assert (
            mirage(
                "protect", tmp_path / "a.png", tmp_path / "b.png", "-o", tmp_path / folder, *options
            )
            == 0
        )
        first, second = (cv2.imread(str(tmp_path / folder / f"{n}.png"))[FACE_AREA] for n in "ab")
        assert (first == second).all() == bool(options)


@needs_shared
def test_real_files(tmp_path):
    report = tmp_path / "report.json"
    mirage(
        "protect", SHARED / "data/formats", "-o", tmp_path, "--keep-faceless", "--report", report
    )
    for entry in json.loads(report.read_text())["files"]:
        assert entry["output"], entry
        assert entry["faces"] == 1 or "hopper" not in entry["input"], entry
        with Image.open(entry["output"]) as after:
            assert not after.getexif().get_ifd(ExifTags.IFD.GPSInfo)
