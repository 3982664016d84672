"""Takes one photo through the Protector, the post, the adversary's detector and the judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation import quality
from mirage_sdk.evaluation.experiments import Experiment, Shot, posted
from mirage_sdk.evaluation.photos import read_still
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.faces import Face, FaceDetector
from mirage_sdk.imaging.geometry import cut, square_placement
from mirage_sdk.protector import Protector

TILE_SIDE = 250


@dataclass(frozen=True)
class Trial:
    """One photo in its versions: clean, under each key, and then in each experiment."""

    embeddings: list[Array]  # for each judge, a row for each version
    found: bool
    verdict: Face | None  # the subject, as the first protector reported it
    psnr: list[float]  # of the versions after the clean one
    ssim: list[float]  # for each key
    changes: Array  # on the aligned crop, for each key
    tiles: tuple[Array, Array] | None  # before and after


@dataclass(frozen=True)
class Setting:
    """Who takes part in every trial. The experiments use the first protector's key."""

    protectors: Sequence[Protector]
    judges: Sequence[Recognizer]
    adversary: FaceDetector
    experiments: Mapping[str, Experiment]

    def run(self, path: Path, shown: bool = False) -> Trial:
        """Try the face nearest the photo's centre. Only a `shown` trial keeps its pictures."""
        clean = read_still(path)
        if (subject := self._central_face(clean)) is None:
            raise InputError(f"The adversary's detector finds no face in {path}. Remove the photo.")
        faces = self.protectors[0].detect(clean)
        results = [protector.process(clean, faces=faces) for protector in self.protectors]
        protected = [result.frame for result in results]
        shot = Shot(clean, subject, self.protectors[0], protected[0])
        others = [experiment(shot) for experiment in self.experiments.values()]
        seen = [(clean, subject)]
        for photo in (*map(posted, protected), *others):
            # Hiding from the detector, or sending it to a bystander, is not protection.
            face = self._central_face(photo)
            seen.append((photo, face if face and _is_at(face, subject) else subject))
        before, *after = (cut(photo, shot.placement) for photo in (clean, *protected))
        # A bystander's change may reach into the crop, so the subject itself must have been found.
        found = any(_is_at(face, subject) for face in faces)
        view = square_placement(*subject.centre, subject.size * 1.6, 0, TILE_SIDE)
        side = TILE_SIDE, TILE_SIDE
        return Trial(
            [
                judge.embed([judge.crop(photo, face.landmarks) for photo, face in seen])
                for judge in self.judges
            ],
            found and all((crop != before).any() for crop in after),
            next((face for face in results[0].faces if _is_at(face, subject)), None),
            [shot.psnr(photo) for photo in (*protected, *others)],
            [quality.ssim(before, crop) for crop in after],
            np.stack(after).astype(np.int16) - before,
            (cut(clean, view, side), cut(protected[0], view, side)) if shown else None,
        )

    def _central_face(self, photo: Array) -> Face | None:
        middle = photo.shape[1] / 2, photo.shape[0] / 2
        faces = self.adversary.detect(photo, 32)
        return min(faces, key=lambda face: _distance(face, middle), default=None)


def _distance(face: Face, point: tuple[float, float]) -> float:
    return float(np.hypot(*np.subtract(face.centre, point)))


def _is_at(face: Face, subject: Face) -> bool:
    return _distance(face, subject.centre) < subject.size / 2
