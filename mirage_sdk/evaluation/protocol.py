"""Measures protection as an adversary would: end to end, on whole photos."""

import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation import quality
from mirage_sdk.evaluation.experiments import Experiment
from mirage_sdk.evaluation.identification import CLEAN, Lineup
from mirage_sdk.evaluation.photos import list_photos
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.evaluation.sheets import contact_sheet
from mirage_sdk.evaluation.trials import TILE_SIDE, Setting, Trial
from mirage_sdk.faces import FaceDetector
from mirage_sdk.protector import Protector

MODES = "clean", "reactive", "proactive", "linked"
_PHOTOS_EACH = 4  # the first is the gallery's, the rest are probes
_SHEET_PEOPLE = 24
_GUIDE_BANDS = (-1, -0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3, 1)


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
    experiments: Mapping[str, Experiment] | None = None,
) -> tuple[dict[str, Any], Array]:
    """A report with the worst figure over `keys` keys, and a contact sheet. Uses every core."""
    if len({judge.name for judge in judges}) < len(judges):
        raise InputError("Two judges have the same file name. Rename one.")
    # Linking takes two keys, even if only one is reported.
    protectors = [protector.with_key(f"evaluation {index}") for index in range(max(keys, 2))]
    setting = Setting(protectors, judges, adversary, experiments or {})
    paths = [path for person in people for path in person]
    owners = np.array([index for index, person in enumerate(people) for _ in person])
    shown = {each[0] for each in people[:: max(len(people) // _SHEET_PEOPLE, 1)][:_SHEET_PEOPLE]}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        running = pool.map(lambda path: setting.run(path, path in shown), paths)
        trials = list(tqdm(running, total=len(paths), unit="photo", disable=None, leave=False))
    # A missed face counts as recognised below. Here, its perfect likeness must not count.
    if not (altered := [trial for trial in trials if trial.found]):
        raise InputError("The Protector found a face in none of the photos. Check --min-face.")
    changes = np.stack([trial.changes for trial in altered], axis=1)
    key_cosines = [
        similarities(*trial.changes[:2].reshape(2, 1, -1).astype(np.float32)) for trial in altered
    ]
    psnr = np.ma.masked_invalid([trial.psnr for trial in altered]).mean(axis=0)
    lineups = {
        judge.name: Lineup(np.stack([trial.embeddings[index] for trial in trials], 1), owners)
        for index, judge in enumerate(judges)
    }
    report = {
        "people": len(people),
        "probes": len(paths) - len(people),
        "keys": keys,
        "face_found": len(altered) / len(trials),
        "weak": sum(bool(trial.verdict and trial.verdict.weak) for trial in trials) / len(trials),
        "psnr": float(psnr[:keys].min()),
        "ssim": float(np.mean([trial.ssim for trial in altered], axis=0)[:keys].min()),
        "shared_pattern": max(map(quality.shared_pattern, changes[:keys])),
        "cosine_between_keys": float(np.mean(key_cosines)),
        "judges": {name: _judge(each, keys, len(protectors)) for name, each in lineups.items()},
        "matches_by_guide_cosine": _matches_by_guide_cosine(trials, lineups),
        "experiments": {
            name: {
                "psnr": psnr.tolist()[version - 1],
                "share": {judge: each.share(version) for judge, each in lineups.items()},
            }
            for version, name in enumerate(setting.experiments, 1 + len(protectors))
        },
    }
    before, after = zip(*(trial.tiles for trial in trials if trial.tiles), strict=True)
    return report, contact_sheet(before, after, side=TILE_SIDE)


def _matches_by_guide_cosine(
    trials: Sequence[Trial], lineups: Mapping[str, Lineup]
) -> list[dict[str, Any]]:
    """How far the guide's opinion holds: each judge's rank-1 accuracy in bands of its cosine."""
    cosines = np.array([trial.verdict and trial.verdict.cosine for trial in trials], float)
    rows = []
    for low, high in itertools.pairwise(_GUIDE_BANDS):
        if count := int((chosen := (low < cosines) & (cosines <= high)).sum()):
            accuracy = {name: each.rank1_among(1, chosen) for name, each in lineups.items()}
            rows.append({"from": low, "to": high, "photos": count, "rank1": accuracy})
    return rows


def _judge(lineup: Lineup, keys: int, keys_used: int) -> dict[str, Any]:
    versions = range(1, keys + 1)
    pairings = (
        [(CLEAN, CLEAN)],
        [(version, CLEAN) for version in versions],
        [(CLEAN, version) for version in versions],
        [(version, version % keys_used + 1) for version in versions],
    )
    return {
        **{mode: lineup.worst(pairs) for mode, pairs in zip(MODES, pairings, strict=True)},
        "share": lineup.share(*versions),
        "share_of_first_key": lineup.share(1),
        "threshold": lineup.threshold,
        "cosines": lineup.histograms(1),
    }
