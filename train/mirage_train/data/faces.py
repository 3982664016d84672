"""The generator's training data: aligned faces and their embeddings, computed once and cached."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation.photos import list_photos, read_still
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.faces import FaceDetector
from mirage_sdk.files import atomic_output
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, CROP_SIZE, align, cut, square_placement

_MIN_FACE = 56  # smaller faces hold too little identity to learn from
# Stored crops have a margin, so that they can be realigned at random.
_MARGIN = 8
_STORED_SIZE = CROP_SIZE + 2 * _MARGIN
_STORED_LANDMARKS = CROP_LANDMARKS + _MARGIN


def fingerprint(paths: Iterable[Path]) -> str:
    """A short name for the files' contents, so that a cache survives a move to another machine."""
    digest = hashlib.sha256()
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def cached(path: Path, compute: Callable[[], Array]) -> Array:
    """The array stored at `path`, computed first if it is not there."""
    if not path.exists():
        with atomic_output(path) as partial, partial.open("wb") as file:
            np.save(file, compute())
    array: Array = np.load(path, mmap_mode="r")
    return array


class FaceData:
    """Every sizeable face in some folders of photos."""

    def __init__(self, folders: Sequence[Path], detector: FaceDetector, cache: Path) -> None:
        paths = [path for folder in folders for path in list_photos(folder)]
        self._prefix = cache / f"{fingerprint(paths)}-{type(detector).__name__}"
        self.crops = cached(Path(f"{self._prefix}.npy"), lambda: _aligned_faces(paths, detector))

    def embeddings(self, recognizer: Recognizer) -> Array:
        """The recognizer's raw embedding of each face."""

        def compute() -> Array:
            crops = tqdm(self.crops, f"Embedding with {recognizer.name}", disable=None)
            aligned = (recognizer.crop(crop, _STORED_LANDMARKS) for crop in crops)
            return np.concatenate([recognizer.embed([crop]) for crop in aligned])

        files = [recognizer.path, recognizer.path.with_suffix(".json")]
        name = fingerprint(each for each in files if each.exists())
        return cached(Path(f"{self._prefix}-{name}.npy"), compute)

    def plain(self, indices: Iterable[int]) -> Array:
        """Nx112x112x3 uint8 BGR crops, as they were aligned."""
        return np.stack([self.crops[i, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN] for i in indices])

    def spread(self, count: int) -> Array:
        """`count` plain crops, from all over the data."""
        return self.plain(np.linspace(0, len(self.crops) - 1, count).astype(int))

    def augmented(self, indices: Iterable[int], random: np.random.Generator) -> Array:
        """The same crops, as another detector and another camera might have given them."""
        return np.stack([_augment(self.crops[index], random) for index in indices])


def _aligned_faces(paths: Sequence[Path], detector: FaceDetector) -> Array:
    crops = []
    for path in tqdm(paths, "Aligning faces", disable=None):
        photo = read_still(path)
        crops += [
            cut(photo, align(face.landmarks, _STORED_LANDMARKS), (_STORED_SIZE, _STORED_SIZE))
            for face in detector.detect(photo, _MIN_FACE)
            if face.size >= _MIN_FACE
        ]
    if len(crops) < 2:
        raise InputError(
            f"Found {len(crops)} faces of {_MIN_FACE} px or more in {len(paths)} photos. "
            "Training needs at least two, and thousands to be of use."
        )
    return np.stack(crops)


def _augment(stored: Array, random: np.random.Generator) -> Array:
    x, y = (_STORED_SIZE - 1) / 2 + random.normal(0, 1.2, 2)
    side, roll = CROP_SIZE * random.normal(1, 0.025), random.normal(0, 0.03)
    crop = cv2.warpAffine(
        stored,
        square_placement(x, y, side, roll, CROP_SIZE),
        (CROP_SIZE, CROP_SIZE),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    if random.random() < 0.5:
        crop = cv2.flip(crop, 1)
    if random.random() < 0.3:
        crop = cv2.GaussianBlur(crop, (0, 0), random.uniform(0.4, 1.0))
    if random.random() < 0.05:
        crop = cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    gains = random.uniform(0.85, 1.15) * random.normal(1, 0.03, 3)
    return cv2.transform(crop, np.diag(gains))
