"""Pictures for the guide to learn from. Its teachers label each afresh, so none need be real."""

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.imaging.geometry import CROP_SIZE, square_placement, transform

_SIZE = (CROP_SIZE, CROP_SIZE)
_PIXELS = np.dstack(np.meshgrid(*[np.arange(CROP_SIZE, dtype=np.float32)] * 2))


def _smooth_noise(cell_range: tuple[int, int], channels: int, random: np.random.Generator) -> Array:
    cells = int(random.integers(*cell_range))
    noise = random.standard_normal((cells, cells, channels), np.float32)
    return cv2.resize(noise, _SIZE, interpolation=cv2.INTER_CUBIC).reshape(*_SIZE, channels)


def _moved(picture: Array, sources: Array) -> Array:
    return cv2.remap(picture, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _one_face(stored_crops: Array, random: np.random.Generator) -> Array:
    stored = stored_crops[random.integers(len(stored_crops))]
    stored = cv2.flip(stored, 1) if random.random() < 0.5 else np.asarray(stored)
    x, y = (len(stored) - 1) / 2 + random.normal(0, 1.2, 2)
    side, roll = CROP_SIZE * random.normal(1, 0.03), random.normal(0, 0.03)
    placement = square_placement(x, y, side, roll, CROP_SIZE).astype(np.float32)
    flow = _smooth_noise((4, 11), 2, random) * random.uniform(0, 1.3)
    return _moved(stored, transform(_PIXELS, placement) + flow).astype(np.float32)


def invented_face(stored_crops: Array, random: np.random.Generator) -> Array:
    """A 112x112x3 float32 BGR face: one of the data's, or two merged, as some camera saw it."""
    face = _one_face(stored_crops, random)
    if random.random() < 0.65:  # a few thousand people are too few to learn identity from
        other = _one_face(stored_crops, random)
        other *= (face[40:100, 30:82].mean((0, 1)) + 5) / (other[40:100, 30:82].mean((0, 1)) + 5)
        share = 0.5 + _smooth_noise((3, 7), 1, random) * random.uniform(0.2, 1.2)
        face += (other - face) * share.clip(0, 1)
    face = face + face * _smooth_noise((6, 48), 1, random) * random.uniform(0, 0.06)
    return _photographed(face, random)


def _photographed(face: Array, random: np.random.Generator) -> Array:
    if random.random() < 0.05:
        face = cv2.cvtColor(cv2.cvtColor(face, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    harshness = 0.5 if random.random() < 0.2 else 0.12
    contrast, exposure = np.exp(random.normal(0, harshness, 2)).tolist()
    face = (face * contrast + float(face.mean()) * (1 - contrast)) * exposure
    face = (face * random.normal(1, 0.03, 3).astype(np.float32)).clip(0, 255)
    if random.random() < 0.15:
        side = int(random.integers(28, 80))
        face = cv2.resize(cv2.resize(face, (side, side), interpolation=cv2.INTER_AREA), _SIZE)
    elif random.random() < 0.2:
        face = cv2.GaussianBlur(face, (0, 0), random.uniform(0.4, 1.0))
    elif random.random() < 0.4:  # resampling twice has left the rest softer than real crops are
        face = cv2.addWeighted(face, 1.8, cv2.GaussianBlur(face, (0, 0), 0.8), -0.8, 0)
    clipped: Array = face.clip(0, 255)
    return clipped


def pushed_face(face: Array, gradient: Array, random: np.random.Generator) -> Array:
    """The face, moved and shaded up a gradient, as protection will move and shade it.

    The guide is then corrected in the very directions in which it is most easily swayed.
    """

    def field(per_channel: Array, sigma: float) -> Array:
        smooth = cv2.GaussianBlur((per_channel * gradient).sum(2), (0, 0), sigma)
        unit: Array = (smooth / (smooth.std() + 1e-20)).clip(-3, 3)
        return unit

    size = random.uniform(0.3, 1)
    slopes = (cv2.Sobel(face, -1, *order) for order in ((1, 0), (0, 1)))
    flow = np.dstack([field(slope, 4.5) for slope in slopes]) * (0.25 * size)
    gain = field(face, 0.9)[..., None] * (0.04 * size)
    pushed: Array = (_moved(face, _PIXELS + flow) * (1 + gain)).clip(0, 255)
    return pushed
