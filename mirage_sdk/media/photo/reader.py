"""Decodes a photo into upright pixels at its own depth. Nothing else is carried over but what a
viewer needs to show it, so no thumbnail, trailer or tag can reach the output."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.media.photo.cut_jpeg import open_cut_jpeg
from mirage_sdk.media.photo.limit import (
    check_avif_against_pillow,
    check_pixel_count,
    within_our_limit,
)
from mirage_sdk.media.photo.viewing import (
    ColourTags,
    colour_chunks_of,
    colour_tags_of_avif,
    projection_of,
)

pillow_heif.register_heif_opener()

FORMATS = {
    ".avif": "AVIF",
    ".bmp": "BMP",
    ".gif": "GIF",
    **dict.fromkeys((".heic", ".heif", ".hif"), "HEIF"),
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"), "JPEG"),
    **dict.fromkeys((".png", ".apng"), "PNG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".webp": "WEBP",
}
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC, _PLANAR = 254, 258, 262, 284  # TIFF tags
_THUMBNAIL = 1
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # cv2.flip's code for each EXIF orientation


@dataclass
class Photo:
    """`pages` are HxW or HxWxC, uint8 or uint16: grey or RGB with optional alpha, or CMYK."""

    format: str
    pages: list[Array]
    cmyk: bool = False
    durations: list[float] = field(default_factory=list)  # in ms, if it is an animation
    settings: dict[str, Any] = field(default_factory=dict)  # as Pillow's save() names them
    colour_tags: ColourTags | None = None
    png_chunks: dict[bytes, bytes] = field(default_factory=dict)  # those that describe colour
    notes: list[str] = field(default_factory=list)


def has_alpha(page: Array, cmyk: bool) -> bool:
    """Whether a page's last channel is alpha."""
    return page.shape[2:] in ((2,), (4,)) and not cmyk


def read_photo(path: Path) -> Photo:
    """Decode every page or frame. Raises PIL.UnidentifiedImageError for a file that is no photo."""
    return within_our_limit(lambda: _read(path))


def _read(path: Path) -> Photo:
    with Image.open(path, formats=list(dict.fromkeys(FORMATS.values()))) as image:
        photo = Photo("JPEG" if image.format == "MPO" else str(image.format), [])
        # An MPO's further pictures are previews, depth maps or gain maps of the same face.
        count = 1 if photo.format == "JPEG" else getattr(image, "n_frames", 1)
        check_pixel_count(image.width * image.height * count)
        if photo.format == "AVIF":
            check_avif_against_pillow(image.width * image.height)
        _read_viewing_data(image, path, photo)
        photo.cmyk, pixels = image.mode == "CMYK", 0
        animated = count > 1 and photo.format not in ("TIFF", "HEIF")
        first = image.tell()  # a HEIC opens at its primary picture, which must stay first
        for index in sorted(range(count), key=lambda index: index != first):
            image.seek(index)
            if index != first and _tiff_tag(image, _SUBFILE_TYPE, 0) & _THUMBNAIL:
                continue
            check_pixel_count(pixels := pixels + image.width * image.height)
            if (image.mode == "CMYK") != photo.cmyk:
                raise InputError("it mixes CMYK pages with others; split it first")
            bits = _colour_bits(image, path)
            if bits > 8 and animated:
                raise InputError(f"it is an animation of {bits} bits; convert it to a video first")
            if bits > 8:
                photo.pages.append(_deep_pixels(image, path, bits))
            else:
                photo.pages.append(_pixels(_loaded(image, path, photo)))
            if animated:
                photo.durations.append(image.info.get("duration", 100))
    return photo


def _read_viewing_data(image: Image.Image, path: Path, photo: Photo) -> None:
    info = image.info
    photo.settings = {
        key: info[key] for key in ("icc_profile", "loop") if info.get(key) is not None
    }
    dpi = tuple(map(float, info.get("dpi", (0, 0))))
    if all(each > 1 for each in dpi):  # Pillow gives 1 for a TIFF that has none
        photo.settings["dpi"] = dpi
    if isinstance(xmp := info.get("xmp"), bytes | str) and (projection := projection_of(xmp)):
        photo.settings["xmp"] = projection
    if tags := info.get("nclx_profile"):
        photo.settings["nclx_profile"] = tags
        photo.colour_tags = ColourTags(tags["color_primaries"], tags["transfer_characteristics"])
    elif photo.format == "AVIF":
        photo.colour_tags = colour_tags_of_avif(path)
    elif photo.format == "PNG":
        photo.png_chunks = colour_chunks_of(path)
        if chunk := photo.png_chunks.get(b"cICP"):
            photo.colour_tags = ColourTags(*chunk[:2])


def _loaded(image: Image.Image, path: Path, photo: Photo) -> Image.Image:
    try:
        image.load()  # which turns a TIFF upright
    except OSError:
        if photo.format != "JPEG":
            raise
        photo.notes.append("its last bytes are missing, and it was read without them")
        return open_cut_jpeg(path.read_bytes())
    return image


def _tiff_tag(image: Image.Image, tag: int, default: Any) -> Any:
    return getattr(image, "tag_v2", {}).get(tag, default)


def _upright(pixels: Array, image: Image.Image) -> Array:
    """Pillow's own transpose rewrites the EXIF, and so fails on any tag of a wrong type."""
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels


def _pixels(page: Image.Image) -> Array:
    if page.mode in ("I", "F"):
        raise InputError("it has 32-bit or signed samples; convert it to 8 or 16 bits first")
    if page.mode.startswith("I;16"):
        return _upright(np.array(page, np.uint16), page)
    mode = "L" if page.mode in ("1", "L", "LA") else "RGB"
    mode = "CMYK" if page.mode == "CMYK" else mode + "A" * page.has_transparency_data
    return _upright(np.array(page if page.mode == mode else page.convert(mode)), page)


def _colour_bits(image: Any, path: Path) -> int:
    """The depth of the pages that Pillow would reduce to 8 bits; 8 for all others."""
    if image.format == "HEIF":
        return int(image.info["bit_depth"])
    if image.format == "AVIF":
        import av  # Pillow does not tell, and other photos need not wait for this import

        with av.open(str(path.absolute())) as container:
            decoder: Any = container.streams.video[0].codec_context
            return int(decoder.format.components[0].bits)
    if image.format == "TIFF" and max(_tiff_tag(image, _BITS_PER_SAMPLE, (8,))) == 16:
        if _tiff_tag(image, _PHOTOMETRIC, 0) not in (1, 2) or _tiff_tag(image, _PLANAR, 1) != 1:
            raise InputError("16-bit TIFF must be interleaved RGB or grey; convert it first")
        return 16 if image.mode.startswith("RGB") else 8
    is_colour_png = image.format == "PNG" and image.mode in ("RGB", "RGBA")
    return 16 if is_colour_png and image.tile and ";16" in str(image.tile[0].args) else 8


def _deep_pixels(image: Image.Image, path: Path, bits: int) -> Array:
    index = image.tell()
    if image.format == "HEIF":
        return np.array(pillow_heif.open_heif(path, convert_hdr_to_8bit=False)[index])
    decoded, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if not decoded or len(pages) <= index:
        raise InputError("it is damaged or cut short")
    # A fourth channel that is not alpha could hold anything, such as a copy of the face.
    channels = [2, 1, 0, 3][: 3 + ("A" in image.mode)] if pages[index].ndim == 3 else slice(None)
    pixels = np.ascontiguousarray(np.left_shift(pages[index][..., channels], 16 - bits))
    return pixels if image.format == "TIFF" else _upright(pixels, image)  # OpenCV turns a TIFF
