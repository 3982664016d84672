"""Encodes a photo finely enough that the change survives."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import Image

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.media.photo.reader import Photo

_QUALITY: dict[str, dict[str, Any]] = {
    "AVIF": {"quality": 90, "speed": 8},
    "BMP": {},
    "GIF": {"disposal": 2},
    "HEIF": {"quality": 70, "enc_params": {"preset": "ultrafast"}},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "PNG": {"compress_level": 3},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"quality": 95, "method": 2},
}
_DEEP_FORMATS = ("AVIF", "HEIF", "PNG", "TIFF")


def write_photo(photo: Photo, path: Path, file_format: str) -> None:
    """Write `photo` in a format as Pillow names it. Raises rather than lose frames or alpha."""
    first, count = photo.pages[0], len(photo.pages)
    deep = any(page.dtype == np.uint16 for page in photo.pages)
    alpha = first.shape[2:] in ((2,), (4,)) and not photo.cmyk
    if count > 1 and (file_format in ("BMP", "JPEG") or (deep and file_format in ("AVIF", "PNG"))):
        raise InputError(f"{file_format} cannot hold its {count} pictures; keep its own format")
    if alpha and file_format == "JPEG" and first[..., -1].min() < np.iinfo(first.dtype).max:
        raise InputError("JPEG cannot hold its transparency; write PNG or WebP")
    if deep and file_format in _DEEP_FORMATS:
        _write_deep(photo, path, file_format)
        return
    pages = [_to_pillow(page, photo.cmyk) for page in photo.pages]
    settings = _QUALITY[file_format] | photo.settings
    if photo.cmyk and file_format not in ("JPEG", "TIFF"):
        pages = [page.convert("RGB") for page in pages]
        settings.pop("icc_profile", None)  # it describes inks
    if alpha and file_format == "JPEG":
        pages = [pages[0].convert(pages[0].mode[:-1])]
    if file_format == "HEIF":
        settings |= settings.pop("nclx_profile", {})
    if count > 1:
        settings |= {"save_all": True, "append_images": pages[1:]}
    if photo.durations:
        settings["duration"] = [round(duration) for duration in photo.durations]
    pages[0].save(path, file_format, **settings)


def _to_pillow(page: Array, cmyk: bool) -> Image.Image:
    if cmyk:
        return Image.frombytes("CMYK", page.shape[1::-1], page.tobytes())
    return Image.fromarray(
        page if page.dtype == np.uint8 else cv2.convertScaleAbs(page, alpha=1 / 257)
    )


def _write_deep(photo: Photo, path: Path, file_format: str) -> None:
    profile = photo.settings.get("icc_profile")
    if file_format == "HEIF":
        heif = pillow_heif.HeifFile()
        for page in photo.pages:
            mode = {(): "I;16", (3,): "RGB;16", (4,): "RGBA;16"}[page.shape[2:]]
            added = heif.add_frombytes(mode, page.shape[1::-1], page.tobytes())
            added.info["icc_profile"] = profile
        heif.save(path, **_QUALITY["HEIF"], **photo.settings.get("nclx_profile", {}))
    elif file_format == "TIFF":
        import tifffile  # OpenCV drops a TIFF's profile

        with tifffile.TiffWriter(path) as tiff:
            for page in photo.pages:
                tiff.write(
                    page,
                    photometric="rgb" if page.ndim == 3 else "minisblack",
                    iccprofile=profile,
                    resolution=photo.settings.get("dpi"),
                    metadata=None,
                    compression="zlib",
                )
    else:
        path.write_bytes(_encode_with_opencv(photo.pages[0], file_format, profile))


def _encode_with_opencv(page: Array, file_format: str, profile: bytes | None) -> bytes:
    if page.ndim == 3:
        page = page[..., [2, 1, 0, 3][: page.shape[2]]]
    suffix, options = f".{file_format.lower()}", []
    if file_format == "AVIF":
        page, options = page >> 6, [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 90]
    if not profile:
        return cv2.imencode(suffix, page, options)[1].tobytes()
    if not hasattr(cv2, "IMAGE_METADATA_ICCP"):
        raise InputError("this OpenCV would drop its colour profile; upgrade it, or write TIFF")
    metadata = [cv2.IMAGE_METADATA_ICCP], [np.frombuffer(profile, np.uint8)]
    return cv2.imencodeWithMetadata(suffix, page, *metadata, options)[1].tobytes()
