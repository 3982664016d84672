"""The limit on a photo's size, beside Pillow's own, which belongs to the host program."""

import threading
from collections.abc import Callable
from typing import TypeVar

from PIL import Image

from mirage_sdk.errors import InputError

MAX_PIXELS = 260_000_000  # above the 200 MP of the largest phone sensors
_PILLOWS_REFUSALS = Image.DecompressionBombError, Image.DecompressionBombWarning
_one_large_photo = threading.Lock()
_Result = TypeVar("_Result")


def check_pixel_count(pixels: int) -> None:
    """Refuse what would exhaust memory, before it is decoded."""
    if pixels > MAX_PIXELS:
        raise InputError(_too_large(f"{pixels // 10**6}"))


def check_avif_against_pillow(pixels: int) -> None:
    """Pillow gives an AVIF half of its limit, and past that says only that decoding failed."""
    if Image.MAX_IMAGE_PIXELS is not None and pixels > Image.MAX_IMAGE_PIXELS // 2:
        raise Image.DecompressionBombError


def _too_large(megapixels: str) -> str:
    return (
        f"it has {megapixels} megapixels and the limit is {MAX_PIXELS // 10**6}; "
        "scale it down first"
    )


def within_our_limit(read: Callable[[], _Result]) -> _Result:
    """Call `read`. Pillow has one limit for the whole program, so that is raised only if it
    refuses the photo, and only until the photo is read."""
    try:
        return read()
    except _PILLOWS_REFUSALS:
        pass
    with _one_large_photo:
        hosts, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS  # AVIF gets half
        try:
            return read()
        except _PILLOWS_REFUSALS as error:
            raise InputError(_too_large(f"over {2 * MAX_PIXELS // 10**6}")) from error
        finally:
            Image.MAX_IMAGE_PIXELS = hosts
