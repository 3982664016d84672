"""Finding and reading the photos of a data set."""

from pathlib import Path

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError

_SUFFIXES = {".avif", ".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def list_photos(folder: Path) -> list[Path]:
    """Every photo under `folder`, in a fixed order. Hidden files are left out."""
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")
    )
    if not paths:
        raise InputError(f"No photos ({', '.join(sorted(_SUFFIXES))}) were found under {folder}.")
    return paths


def read_photo(path: Path) -> Array:
    """The photo, upright, as HxWx3 uint8 BGR."""
    data = np.fromfile(path, np.uint8)
    photo = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
    if photo is None:
        raise InputError(f"{path} cannot be decoded as a photo. Remove or replace it.")
    return photo
