"""Decodes a photo into upright pixels at its own depth. Nothing else is carried over but colour
profile, resolution and timing, so no thumbnail, trailer or tag can reach the output."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, ImageSequence

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.media.outcome import check_pixel_count

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # check_pixel_count replaces it: Pillow's would refuse 200 MP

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


@dataclass
class Photo:
    """`pages` are HxW or HxWxC, uint8 or uint16: grey or RGB with optional alpha, or CMYK."""

    format: str
    pages: list[Array]
    cmyk: bool = False
    durations: list[float] = field(default_factory=list)  # in ms, if it is an animation
    settings: dict[str, Any] = field(default_factory=dict)  # as Pillow's save() names them


def open_photo(path: Path) -> Image.Image:
    """Read the header. Raises PIL.UnidentifiedImageError for a file that is no photo."""
    return Image.open(path, formats=list(dict.fromkeys(FORMATS.values())))


def read_photo(path: Path) -> Photo:
    """Decode every page or frame."""
    with open_photo(path) as image:
        photo = Photo("JPEG" if image.format == "MPO" else str(image.format), [])
        # An MPO's further pictures are previews, depth maps or gain maps of the same face.
        count = 1 if photo.format == "JPEG" else getattr(image, "n_frames", 1)
        check_pixel_count(image.width * image.height * count)
        kept = ("icc_profile", "nclx_profile", "dpi", "loop")
        photo.settings = {
            name: image.info[name] for name in kept if image.info.get(name) is not None
        }
        photo.cmyk = image.mode == "CMYK"
        if (bits := _colour_bits(image, path)) > 8:
            photo.pages = _deep_pages(image, path, bits, count)
            return photo
        pixels = 0
        for page in [image] if count == 1 else ImageSequence.Iterator(image):
            check_pixel_count(pixels := pixels + page.width * page.height)
            if (page.mode == "CMYK") != photo.cmyk:
                raise InputError("it mixes CMYK pages with others; split it first")
            photo.pages.append(_pixels(page))
            if count > 1 and photo.format not in ("TIFF", "HEIF"):
                photo.durations.append(page.info.get("duration", 100))
    return photo


def _pixels(page: Image.Image) -> Array:
    page.load()
    if page.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        page = ImageOps.exif_transpose(page)
    if page.mode.startswith("I;16"):
        return np.array(page, np.uint16)
    if page.mode in ("I", "F"):
        raise InputError("it has 32-bit or signed samples; convert it to 8 or 16 bits first")
    if page.mode != "CMYK":
        mode = "L" if page.mode in ("1", "L", "LA") else "RGB"
        mode += "A" * page.has_transparency_data
        page = page if page.mode == mode else page.convert(mode)
    return np.array(page)


def _colour_bits(image: Any, path: Path) -> int:
    """The depth of the files that Pillow would reduce to 8 bits; 8 for all others."""
    if image.format == "HEIF":
        return int(image.info["bit_depth"])
    if image.format == "AVIF":
        import av  # Pillow does not tell, and other photos need not wait for this import

        with av.open(str(path.absolute())) as container:
            return int(container.streams.video[0].format.components[0].bits)
    if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA"):
        return 16 if ";16" in str(image.tile[0].args) else 8
    return 8


def _deep_pages(image: Image.Image, path: Path, bits: int, count: int) -> list[Array]:
    if image.format == "HEIF":
        return [np.array(page) for page in pillow_heif.open_heif(path, convert_hdr_to_8bit=False)]
    if count > 1 and image.format != "TIFF":
        raise InputError(f"it is an animation of {bits} bits; convert it to a video first")
    decoded, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if not decoded or len(pages) != count:
        raise InputError("it is damaged or cut short")
    # OpenCV turns a TIFF upright by itself.
    orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    return [_upright_rgb(np.left_shift(page, 16 - bits), orientation) for page in pages]


def _upright_rgb(bgr: Array, orientation: int) -> Array:
    channels = [Image.fromarray(channel) for channel in cv2.split(bgr)]
    channels[:3] = channels[2::-1]
    for channel in channels:
        channel.getexif()[ExifTags.Base.Orientation] = orientation
    return cv2.merge([np.array(ImageOps.exif_transpose(channel)) for channel in channels])
