"""Encodes a photo finely enough that the change survives."""

import io
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import Image

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.media.photo.reader import Photo, has_alpha
from mirage_sdk.media.photo.viewing import png_chunks_for, with_chunks, with_colour_tags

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
_TAGGED_FORMATS = ("AVIF", "HEIF", "PNG")  # which hold colour tags
_XMP_TAG = 700  # in a TIFF


def encode_photo(photo: Photo, file_format: str) -> bytes:
    """`photo` in a format as Pillow names it. Raises rather than lose frames, alpha or HDR.

    It is encoded in memory because Pillow does not notice when a full disk cuts a write short.
    """
    deep = any(page.dtype == np.uint16 for page in photo.pages)
    _check_fit(photo, file_format, deep)
    settings, chunks, tags = dict(photo.settings), {}, photo.colour_tags
    if photo.cmyk and file_format not in ("JPEG", "TIFF"):
        settings.pop("icc_profile", None)  # it describes inks
    if file_format == "PNG":
        chunks = png_chunks_for(*(settings.pop(key, None) for key in ("icc_profile", "dpi", "xmp")))
        if tags and (tags.is_hdr or tags.is_wide):
            chunks[b"cICP"] = bytes([*tags, 0, 1])  # RGB, in full range
    nclx = settings.pop("nclx_profile", None)
    if file_format == "HEIF" and tags:
        settings |= nclx or {
            "color_primaries": tags.primaries,
            "transfer_characteristics": tags.transfer,
            "save_nclx_profile": True,
        }
    encode = _encode_deep if deep and file_format in _DEEP_FORMATS else _encode_with_pillow
    data = encode(photo, file_format, settings)
    if file_format == "PNG":
        return with_chunks(data, chunks | photo.png_chunks)
    return with_colour_tags(data, tags) if file_format == "AVIF" and tags else data


def _check_fit(photo: Photo, file_format: str, deep: bool) -> None:
    first, count, tags = photo.pages[0], len(photo.pages), photo.colour_tags
    if count > 1 and (file_format in ("BMP", "JPEG") or (deep and file_format in ("AVIF", "PNG"))):
        raise InputError(f"{file_format} cannot hold its {count} pictures; keep its own format")
    opaque = not has_alpha(first, photo.cmyk) or first[..., -1].min() == np.iinfo(first.dtype).max
    if not opaque and file_format in ("BMP", "JPEG"):
        raise InputError(f"{file_format} cannot hold its transparency; write PNG or WebP")
    if tags and file_format not in _TAGGED_FORMATS and "icc_profile" not in photo.settings:
        if tags.is_hdr:
            raise InputError(f"{file_format} cannot hold its HDR colours; keep its own format")
        if tags.is_wide:
            photo.notes.append(f"{file_format} cannot hold its colour tags, so it looks duller")
    if "xmp" in photo.settings and file_format in ("BMP", "GIF"):
        photo.notes.append(f"{file_format} cannot hold its 360° projection")


def _encode_with_pillow(photo: Photo, file_format: str, settings: dict[str, Any]) -> bytes:
    pages = [_to_pillow(page, photo.cmyk) for page in photo.pages]
    settings = _QUALITY[file_format] | settings
    if photo.cmyk and file_format not in ("JPEG", "TIFF"):
        pages = [page.convert("RGB") for page in pages]
    if has_alpha(photo.pages[0], photo.cmyk) and file_format in ("BMP", "JPEG"):
        pages = [pages[0].convert(pages[0].mode[:-1])]
    if file_format == "TIFF" and "xmp" in settings:
        settings["tiffinfo"] = {_XMP_TAG: settings["xmp"]}
    if len(pages) > 1:
        settings |= {"save_all": True, "append_images": pages[1:]}
    if photo.durations:
        settings["duration"] = [round(duration) for duration in photo.durations]
    pages[0].save(file := io.BytesIO(), file_format, **settings)
    return file.getvalue()


def _to_pillow(page: Array, cmyk: bool) -> Image.Image:
    if cmyk:
        return Image.frombytes("CMYK", page.shape[1::-1], page.tobytes())
    return Image.fromarray(
        page if page.dtype == np.uint8 else cv2.convertScaleAbs(page, alpha=1 / 257)
    )


def _encode_deep(photo: Photo, file_format: str, settings: dict[str, Any]) -> bytes:
    profile, xmp = settings.pop("icc_profile", None), settings.pop("xmp", None)
    file = io.BytesIO()
    if file_format == "HEIF":
        heif = pillow_heif.HeifFile()
        for page in photo.pages:
            mode = {(): "I;16", (3,): "RGB;16", (4,): "RGBA;16"}[page.shape[2:]]
            added = heif.add_frombytes(mode, page.shape[1::-1], page.tobytes())
            added.info |= {"icc_profile": profile, "xmp": xmp}
        heif.save(file, **_QUALITY["HEIF"], **settings)
    elif file_format == "TIFF":
        import tifffile  # OpenCV drops a TIFF's profile

        with tifffile.TiffWriter(file) as tiff:
            for page in photo.pages:
                tiff.write(
                    page,
                    photometric="rgb" if page.ndim == 3 else "minisblack",
                    iccprofile=profile,
                    resolution=settings.get("dpi"),
                    metadata=None,
                    compression="zlib",
                    extratags=[(_XMP_TAG, "B", len(xmp), xmp, True)] if xmp else [],
                )
    else:
        return _encode_with_opencv(photo.pages[0], file_format, {"ICCP": profile, "XMP": xmp})
    return file.getvalue()


def _encode_with_opencv(page: Array, file_format: str, metadata: dict[str, bytes | None]) -> bytes:
    if page.ndim == 3:
        page = page[..., [2, 1, 0, 3][: page.shape[2]]]
    suffix, options = f".{file_format.lower()}", []
    if file_format == "AVIF":
        page, options = page >> 6, [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 90]
    if not (kept := {name: data for name, data in metadata.items() if data}):
        encoded, data = cv2.imencode(suffix, page, options)
    elif hasattr(cv2, "imencodeWithMetadata"):
        kinds = [getattr(cv2, f"IMAGE_METADATA_{name}") for name in kept]
        blocks = [np.frombuffer(block, np.uint8) for block in kept.values()]
        encoded, data = cv2.imencodeWithMetadata(suffix, page, kinds, blocks, options)
    else:
        raise InputError("this OpenCV would drop its profile or projection; upgrade, or write PNG")
    if not encoded:
        raise InputError(f"OpenCV cannot write it as {file_format}; write PNG")
    return data.tobytes()
