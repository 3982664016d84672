"""Measures protection as an adversary would: end to end, on whole photos. Needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face, FaceDetector
from mirage_sdk.geometry import align, cut, square_placement
from mirage_sdk.protector import Protector
from mirage_sdk.recognizer import Recognizer
from mirage_train import identification, quality
from mirage_train.photos import list_photos, read_photo
from mirage_train.sheets import contact_sheet

_PHOTOS_EACH = 4  # the first is the gallery's, the rest are probes
_JPEG_QUALITY = 85
_SHEET_PEOPLE, _SHEET_SIDE = 24, 250


@dataclass(frozen=True)
class _Trial:
    """One photo, as it was and under each key."""

    embeddings: list[Array]  # for each judge: the clean photo's, then each key's
    found: bool
    psnr: list[float]
    ssim: list[float]
    changes: Array  # on the aligned crop, for each key
    tiles: tuple[Array, Array] | None


def list_people(folder: Path) -> list[list[Path]]:
    """The first photos of each person who has at least two."""
    folders = sorted(each for each in folder.iterdir() if each.is_dir() and each.name[0] != ".")
    people = [photos[:_PHOTOS_EACH] for photos in map(list_photos, folders) if len(photos) > 1]
    if len(people) < 2:
        raise InputError(
            f"{folder} needs a folder for each of two or more people, with two or more photos each."
        )
    return people


def evaluate(
    protector: Protector,
    people: Sequence[Sequence[Path]],
    judges: Sequence[Recognizer],
    adversary: FaceDetector,
    keys: int = 3,
) -> tuple[dict[str, Any], Array]:
    """A report with the worst figure over `keys` keys, and a contact sheet."""
    if len({judge.name for judge in judges}) < len(judges):
        raise InputError("Two judges have the same file name. Rename one.")
    # Linking takes two keys, even if only one is reported.
    protectors = [protector.with_key(f"evaluation {index}") for index in range(max(keys, 2))]
    paths = [path for person in people for path in person]
    owners = np.array([index for index, person in enumerate(people) for _ in person])
    in_gallery = np.diff(owners, prepend=-1) > 0
    shown = {
        person[0] for person in people[:: max(len(people) // _SHEET_PEOPLE, 1)][:_SHEET_PEOPLE]
    }
    trials = [
        _run_trial(path, protectors, judges, adversary, path in shown)
        for path in tqdm(paths, unit="photo", disable=None, leave=False)
    ]
    # A missed face counts as recognised below. Here, its perfect likeness must not count.
    altered = [trial for trial in trials if trial.found]
    if not altered:
        raise InputError("The Protector found a face in none of the photos. Check --min-face.")
    changes = np.stack([trial.changes for trial in altered], axis=1)
    key_cosines = [
        identification.similarities(*trial.changes[:2].reshape(2, 1, -1).astype(np.float32)).item()
        for trial in altered
    ]
    report = {
        "people": len(people),
        "probes": int((~in_gallery).sum()),
        "keys": keys,
        "face_found": len(altered) / len(trials),
        "psnr": float(np.mean([trial.psnr for trial in altered], axis=0)[:keys].min()),
        "ssim": float(np.mean([trial.ssim for trial in altered], axis=0)[:keys].min()),
        "shared_pattern": max(map(quality.shared_pattern, changes[:keys])),
        "cosine_between_keys": float(np.mean(key_cosines)),
        "judges": {
            judge.name: _judge(
                np.stack([t.embeddings[i] for t in trials], 1), owners, in_gallery, keys
            )
            for i, judge in enumerate(judges)
        },
    }
    before, after = zip(*(trial.tiles for trial in trials if trial.tiles), strict=True)
    return report, contact_sheet(before, after, side=_SHEET_SIDE)


def _run_trial(
    path: Path,
    protectors: Sequence[Protector],
    judges: Sequence[Recognizer],
    adversary: FaceDetector,
    shown: bool,
) -> _Trial:
    clean = read_photo(path)
    if (subject := _central_face(adversary, clean)) is None:
        raise InputError(f"The adversary's detector finds no face in {path}. Remove the photo.")
    protected = [protector.protect(clean) for protector in protectors]
    seen = [(clean, subject)]
    for photo in map(_as_posted, protected):
        # Hiding from the detector, or sending it to a bystander, is not protection.
        face = _central_face(adversary, photo)
        same = face is not None and _distance(face, subject.centre) < subject.size / 2
        seen.append((photo, face if face and same else subject))
    embeddings = [
        judge.embed([judge.crop(photo, face.landmarks) for photo, face in seen]) for judge in judges
    ]
    placement = align(subject.landmarks)
    before, *after = (cut(photo, placement) for photo in (clean, *protected))
    # A bystander's change may reach into the crop, so the subject's own box must have been found.
    found = any(
        _distance(f, subject.centre) < subject.size / 2 for f in protectors[0].detect(clean)
    )
    found = found and all((crop != before).any() for crop in after)
    view = square_placement(*subject.centre, subject.size * 1.6, 0, _SHEET_SIDE)
    side = _SHEET_SIDE, _SHEET_SIDE
    return _Trial(
        embeddings,
        found,
        [quality.psnr(before, crop) for crop in after if found],
        [quality.ssim(before, crop) for crop in after if found],
        np.stack(after).astype(np.int16) - before,
        (cut(clean, view, side), cut(protected[0], view, side)) if shown else None,
    )


def _as_posted(photo: Array) -> Array:
    encoded = cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _distance(face: Face, point: tuple[float, float]) -> float:
    return float(np.hypot(*np.subtract(face.centre, point)))


def _central_face(detector: FaceDetector, photo: Array) -> Face | None:
    middle = photo.shape[1] / 2, photo.shape[0] / 2
    return min(detector.detect(photo, 32), key=lambda face: _distance(face, middle), default=None)


def _judge(embeddings: Array, owners: Array, in_gallery: Array, keys: int) -> dict[str, Any]:
    """`embeddings` is versions x photos x features, with the clean version first."""
    owners = owners[~in_gallery]

    def cosines(probes: int, gallery: int) -> Array:
        return identification.similarities(
            embeddings[probes, ~in_gallery], embeddings[gallery, in_gallery]
        )

    threshold = identification.impostor_threshold(cosines(0, 0), owners)
    versions = range(1, keys + 1)
    pairings = {
        "clean": [(0, 0)],
        "reactive": [(version, 0) for version in versions],
        "proactive": [(0, version) for version in versions],
        "linked": [(version, version % (len(embeddings) - 1) + 1) for version in versions],
    }
    result: dict[str, Any] = {}
    for mode, pairs in pairings.items():
        scores = [identification.score(cosines(*pair), owners, threshold) for pair in pairs]
        result[mode] = {"rank1": max(s.rank1 for s in scores), "tar": max(s.tar for s in scores)}
    worst, clean = (
        max(result["reactive"]["rank1"], result["proactive"]["rank1"]),
        result["clean"]["rank1"],
    )
    return result | {"share": worst / clean if clean else None}
