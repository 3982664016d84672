"""Each group's mean cosine between a photo and its protected copy, beside the overall mean.

python benchmarks/group_protection.py FAIRFACE YUNET.onnx JUDGE.onnx...

FAIRFACE/labels.csv has a `file` column; each other column is a way to group the photos.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from mirage_sdk import Face, InputError, Protector, YuNetDetector
from mirage_sdk.cli.common import print_table
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.evaluation.trials import Setting


def pose_of(face: Face | None) -> str:
    """Model-labelled, by how far the nose tip lies to one side of the eyes."""
    if face is None:
        return "unknown"
    left, right, nose = face.landmarks[:3]
    offset = abs((nose - (left + right) / 2) @ (right - left)) / np.sum((right - left) ** 2)
    return "frontal" if offset < 0.2 else "turned" if offset < 0.5 else "profile"


def main(folder: Path, yunet: Path, *judge_paths: Path) -> None:
    judges = [Recognizer(path, threads=1) for path in judge_paths]
    setting = Setting(
        [Protector(key="benchmark", effort="thorough", threads=1)], judges, YuNetDetector(yunet), {}
    )
    groups: dict[tuple[str, str], list[list[float]]] = {}
    for labels in csv.DictReader((folder / "labels.csv").read_text("utf-8-sig").splitlines()):
        try:
            trial = setting.run(folder / labels.pop("file"))
        except InputError as error:
            print(f"Left out: {error}", file=sys.stderr)
            continue
        cosines = [similarities(each[:1], each[1:]).item() for each in trial.embeddings]
        for group in (("", "everyone"), ("pose", pose_of(trial.verdict)), *labels.items()):
            groups.setdefault(group, []).append([*cosines, trial.found])
    rows = [
        (" ".join(group).strip(), len(members), *(f"{x:.3f}" for x in np.mean(members, axis=0)))
        for group, members in sorted(groups.items())
    ]
    print_table(("group", "photos", *(judge.name for judge in judges), "found"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
