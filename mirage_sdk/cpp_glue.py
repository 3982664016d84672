"""The Python half of cpp_bindings/: protects planes that are borrowed from the host."""

from collections.abc import Sequence

import numpy as np

from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.imaging.pictures import ColorMatrix, PackedPicture, Picture, YuvPicture
from mirage_sdk.protector import Protector, Stream


def warmed_up(
    engine: str, strength: float, key: str | None, min_face: int, threads: int
) -> Protector:
    """A Protector that has run each network, so that the first frame is not late."""
    protector = Protector(
        engine or None, strength=strength, key=key, min_face=min_face, threads=threads
    )
    portrait = read_portrait()
    protector.protect(portrait, faces=protector.detect(portrait, 32))
    return protector


def protect_planes(
    target: Protector | Stream,
    planes: Sequence[memoryview],
    rgb: bool,
    full_range: bool,
    matrix: ColorMatrix,
) -> list[list[float]]:
    """Protect one packed plane, or YUV planes, in place. A face is box, landmarks and score."""
    arrays = [np.asarray(plane) for plane in planes]
    picture: Picture
    if len(arrays) == 1:
        picture = PackedPicture(arrays[0], rgb)
    else:
        picture = YuvPicture(*arrays, full_range=full_range, matrix=matrix)
    return [
        [*f.box, *f.landmarks.ravel().tolist(), f.score] for f in target.protect_picture(picture)
    ]
