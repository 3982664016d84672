import io
import json
import subprocess
import sys

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin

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
from mirage_sdk.media.batch import protect_file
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


@pytest.mark.parametrize(
    ("mode", "ground", "suffix"),
    [("RGBA", "white", "png"), ("RGBA", "black", "webp"), ("LA", "white", "png")],
)
def test_a_face_in_the_alpha_channel_is_changed(tmp_path, mode, ground, suffix):
    grey, path = IMAGE.convert("L"), tmp_path / f"in.{suffix}"
    image = Image.new(mode, IMAGE.size, "black" if ground == "white" else "white")
    image.putalpha(grey.point(lambda value: 255 - value) if ground == "white" else grey)
    image.save(path)
    with Image.open(protected(path)) as after:
        shown = Image.alpha_composite(Image.new("RGBA", IMAGE.size, ground), after.convert("RGBA"))
    assert_only_face_changed(grey, shown.convert("L"), 1)


def test_a_copy_of_the_face_in_a_deep_alpha_channel_is_changed_too(tmp_path):
    pixels = np.dstack([PORTRAIT, IMAGE.convert("L")]).astype(np.uint16) * 257
    cv2.imwrite(str(path := tmp_path / "in.png"), pixels)
    after = cv2.imread(str(protected(path)), cv2.IMREAD_UNCHANGED)
    for channels in (np.s_[..., :3], np.s_[..., 3]):
        assert_only_face_changed(pixels[channels] / 257, after[channels] / 257, 0)


JPEG_KINDS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"subsampling": 0}]


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("missing", [1, 2, 9])
def test_a_jpeg_that_lacks_its_last_bytes_is_read(tmp_path, kind, missing):
    IMAGE.save(path := tmp_path / "in.jpg", quality=90, exif=oriented(6), **kind)
    (whole,) = read_photo(path).pages
    path.write_bytes(path.read_bytes()[:-missing])
    photo = read_photo(path)
    assert "last bytes are missing" in photo.notes[0]
    assert (photo.pages[0] != whole).mean() <= (0.01 if missing > 2 else 0)


@pytest.mark.parametrize("kind", JPEG_KINDS)
@pytest.mark.parametrize("share", [0.5, 0.9, 0.95])
def test_a_jpeg_that_has_lost_part_of_its_picture_is_refused(tmp_path, capsys, kind, share):
    IMAGE.save(path := tmp_path / "in.jpg", quality=90, **kind)
    data = path.read_bytes()
    end = round(len(data) * share)
    end = data.index(b"\xff\xd0", end) if "restart_marker_blocks" in kind else end
    path.write_bytes(data[:end])
    assert mirage("protect", path, "-o", tmp_path / "out.jpg") == 1
    assert "part of its picture is lost" in capsys.readouterr().err


PANORAMA = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:P="http://ns.google.com/photos/1.0/panorama/" '
    b'P:ProjectionType="equirectangular" P:CaptureSoftware="PRIVATE" P:FirstPhotoDate="2019">'
    b"<P:FullPanoWidthPixels> 512 </P:FullPanoWidthPixels>"
    b"<P:PoseHeadingDegrees>PRIVATE</P:PoseHeadingDegrees>"
    b"</rdf:Description></rdf:RDF></x:xmpmeta>"
)


def without_face(path, suffix):
    output = path.with_name(f"out.{suffix}")
    assert mirage("protect", path, "-o", output, "--keep-faceless") == 0
    return output


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif"])
def test_a_360_degree_photo_keeps_its_projection_and_no_other_tag(tmp_path, suffix, deep):
    if deep and suffix == "avif" and not hasattr(cv2, "imencodeWithMetadata"):
        pytest.skip("this OpenCV writes no metadata")
    if deep:
        tags = [(700, "B", len(PANORAMA), PANORAMA)]
        pixels = np.full((64, 128, 3), 30000, np.uint16)
        tifffile.imwrite(path := tmp_path / "in.tif", pixels, photometric="rgb", extratags=tags)
    else:
        Image.new("RGB", (128, 64), "teal").save(path := tmp_path / "in.jpg", xmp=PANORAMA)
    with Image.open(without_face(path, suffix)) as after:
        xmp = after.info["xmp"]
    assert xmp.count(b"GPano:") == 2
    assert b'GPano:ProjectionType="equirectangular" GPano:FullPanoWidthPixels="512"' in xmp


def tagged_png(path, dtype, **chunks):
    cv2.imwrite(str(path), np.full((64, 64, 3), 100, dtype))
    added, data = io.BytesIO(), path.read_bytes()
    for name, body in chunks.items():
        PngImagePlugin.putchunk(added, name.encode(), body)
    path.write_bytes(data[:33] + added.getvalue() + data[33:])
    return path


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_png_keeps_its_gamma_and_resolution(tmp_path, dtype):
    size = (23622).to_bytes(4, "big") * 2 + b"\1"
    path = tagged_png(tmp_path / "in.png", dtype, gAMA=(100_000).to_bytes(4, "big"), pHYs=size)
    with Image.open(without_face(path, "png")) as after:
        assert (after.info["gamma"], round(after.info["dpi"][0])) == (1, 600)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_hdr_tags_are_kept_by_every_format_that_has_them(tmp_path, capsys, dtype):
    path = tagged_png(tmp_path / "in.png", dtype, cICP=bytes([9, 16, 0, 1]))
    for suffix in ("heic", "avif", "png") if cv2.haveImageWriter(".avif") else ("heic", "png"):
        path = without_face(path, suffix)
        assert read_photo(path).colour_tags == (9, 16)
    assert mirage("protect", path, "-o", tmp_path / "out.jpg", "--keep-faceless") == 1
    assert "cannot hold its HDR" in capsys.readouterr().err


def test_importing_leaves_pillows_guard_as_it_was():
    program = (
        "from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; "
        "import mirage_sdk.media.batch; assert Image.MAX_IMAGE_PIXELS == limit"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [1000, 100_000])
@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "avif", "heic", "gif"])
def test_a_photo_beyond_pillows_limit_is_read_and_the_limit_stays(
    tmp_path, protector, monkeypatch, suffix, limit
):
    IMAGE.save(path := tmp_path / f"in.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    outcome = protect_file(protector, path, tmp_path / "out", effort="realtime")
    assert (outcome.faces, outcome.error) == (1, None)
    assert limit == Image.MAX_IMAGE_PIXELS
