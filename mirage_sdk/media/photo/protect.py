"""Protects one photo file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.files import atomic_output
from mirage_sdk.imaging.pictures import PackedPicture
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.photo.reader import FORMATS, read_photo
from mirage_sdk.media.photo.writer import write_photo
from mirage_sdk.protector import Protector


def protect_photo(protector: Protector, source: Path, target: Path, keep_faceless: bool) -> Outcome:
    """Write `target` in the format that its suffix names, unless no face is found."""
    if target.suffix and target.suffix.lower() not in FORMATS:
        raise InputError(f"it is a photo, so the output needs one of {' '.join(FORMATS)}")
    photo, outcome = read_photo(source), Outcome(str(source))
    stream, clock = protector.stream(), 0.0
    for index, page in enumerate(photo.pages):
        with as_light(page, photo.cmyk) as pixels:
            picture = PackedPicture(pixels, rgb=True)
            faces = protector.find_faces(picture, any_orientation=True)
            if photo.durations:
                start, clock = clock, clock + photo.durations[index] / 1000
                outcome.count_frame(stream.protect_picture(picture, faces), start, clock)
            else:
                outcome.count_frame(protector.protect_picture(picture, faces))
                outcome.boxes += [[round(edge) for edge in face.box] for face in faces]
    if not photo.durations:
        outcome.faces = len(outcome.boxes)
    if outcome.settle(str(target), keep_faceless):
        with atomic_output(target) as partial:
            write_photo(photo, partial, FORMATS.get(target.suffix.lower(), photo.format))
    return outcome


@contextmanager
def as_light(page: Array, cmyk: bool) -> Iterator[Array]:
    """Yield the page as grey or RGB. What is changed there is changed in the page."""
    if not cmyk:
        yield page[..., 0] if page.shape[2:] == (2,) else page
        return
    paper = 255 - page
    before = ((paper[..., :3] * paper[..., 3:].astype(np.uint16) + 127) // 255).astype(np.uint8)
    after = before.copy()
    yield after
    changed = (after != before).any(axis=2)
    # Black ink is lifted only where the colour inks alone cannot make the pixel light enough.
    white = np.maximum(paper[changed, 3:], after[changed].max(axis=1, keepdims=True))
    colours = np.rint(after[changed] * 255.0 / np.maximum(white, 1))
    page[changed] = 255 - np.hstack([colours, white])
