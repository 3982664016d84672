"""Finding and reading the photos of a data set."""

from pathlib import Path

from PIL import UnidentifiedImageError

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.pictures import PackedPicture
from mirage_sdk.media.photo.protect import as_light
from mirage_sdk.media.photo.reader import FORMATS, read_photo

_SUFFIXES = FORMATS.keys() - {".apng", ".gif"}  # which are mostly animations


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


def read_still(path: Path) -> Array:
    """A photo of one page, upright, as uint8 BGR."""
    try:
        photo = read_photo(path)
    except UnidentifiedImageError as error:
        raise InputError(f"{path} is not a photo. For a video, save a frame of it.") from error
    except (InputError, OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if len(photo.pages) > 1:
        raise InputError(f"{path} has {len(photo.pages)} pictures. Save one of them on its own.")
    with as_light(photo.pages[0], photo.cmyk) as pixels:
        return PackedPicture(pixels, rgb=True).bgr()
