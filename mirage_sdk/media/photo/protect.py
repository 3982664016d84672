"""Protects one photo file."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face
from mirage_sdk.imaging.pictures import PackedPicture
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.media.photo.reader import FORMATS, has_alpha, read_photo
from mirage_sdk.media.photo.writer import encode_photo
from mirage_sdk.protector import Protector, Stream


def protect_photo(
    protector: Protector, source: Path, outcome: Outcome, target: Path, keep_faceless: bool
) -> None:
    """Write `target` in the format that its suffix names, unless no face is found."""
    photo = read_photo(source)
    if target.suffix and target.suffix.lower() not in FORMATS:
        raise InputError(f"it is a photo, so the output needs one of {' '.join(FORMATS)}")
    outcome.notes = photo.notes
    streams: dict[int, Stream] = defaultdict(protector.stream)
    clock = 0.0
    for index, page in enumerate(photo.pages):
        faces: list[Face] = []
        for layer, pixels in enumerate(_layers(page, photo.cmyk)):
            picture = PackedPicture(pixels, rgb=True)
            found = protector.find_faces(picture, any_orientation=True)
            changer = streams[layer] if photo.durations else protector
            faces += changer.protect_picture(picture, found)
        if photo.durations:
            start, clock = clock, clock + photo.durations[index] / 1000
            outcome.count_frame(faces, start, clock)
        else:
            outcome.count_page(faces)
    if outcome.faces or keep_faceless:
        target.write_bytes(encode_photo(photo, FORMATS.get(target.suffix.lower(), photo.format)))


def _layers(page: Array, cmyk: bool) -> Iterator[Array]:
    """Each picture that a page can show. What is changed in one is changed in the page."""
    with as_light(page, cmyk) as pixels:
        yield pixels
    if has_alpha(page, cmyk) and page[..., -1].min() < page[..., -1].max():
        # Alpha shows as a picture on a dark ground, and as its negative on a light one.
        for _ in range(2):
            alpha = page[..., -1].copy()
            yield alpha
            page[..., -1] = ~alpha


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
