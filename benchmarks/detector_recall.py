"""Recall of the built-in detector and of YuNet on labelled scenes, and on folders of portraits.

python benchmarks/detector_recall.py SCENES YUNET.onnx [PORTRAITS...]
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from mirage_sdk import Face, PackedPicture, Protector, YuNetDetector
from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.detector import find_faces
from mirage_sdk.faces import overlaps
from mirage_train.photos import list_photos, read_photo

LONG_SIDE = 640
FALSE_ALARMS_A_PHOTO = 0.25


def scores_on(scenes: Path, detect: Callable[[Array], list[Face]]) -> tuple[Array, Array, int]:
    """The best score on each face of 32 px or more, each false alarm's, and the photo count."""
    labels = json.loads((scenes / "faces.json").read_bytes())
    hits, false_alarms = [], []
    for name, labelled in labels.items():
        photo = read_photo(scenes / name)
        scale = LONG_SIDE / max(photo.shape)
        faces = detect(cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        truth = np.array([face["box"] for face in labelled]) * scale
        boxes = np.array([face.box for face in faces]).reshape(-1, 4)
        scores, shared = np.array([face.score for face in faces]), overlaps(boxes, truth)
        counted = shared.T[truth[:, 3] - truth[:, 1] >= 32]
        hits += [scores[column >= 0.4].max(initial=0) for column in counted]
        false_alarms += list(scores[(shared.max(axis=1) < 0.2) & (boxes[:, 3] - boxes[:, 1] >= 20)])
    return np.array(hits), np.sort(false_alarms)[::-1], len(labels)


def main(scenes: Path, yunet: Path, *portraits: Path) -> None:
    backend, protector = open_backend("cpu"), Protector("cpu")
    lenient = {
        "built-in": lambda photo: find_faces(
            backend, PackedPicture(photo).grey(), 32, min_evidence=-4
        ),
        "YuNet": YuNetDetector(yunet, threshold=0.3).detect,
    }
    for name, detect in lenient.items():
        hits, false_alarms, photos = scores_on(scenes, detect)
        threshold = np.append(false_alarms, np.zeros(photos))[int(FALSE_ALARMS_A_PHOTO * photos)]
        print(f"{name}: {np.mean(hits > threshold):.1%} of {len(hits)} faces at equal false alarms")
    hits, false_alarms, photos = scores_on(scenes, protector.detect)
    print(
        f"defaults: {np.mean(hits > 0):.1%}, {len(false_alarms) / photos:.2f} false alarms a photo"
    )
    for folder in portraits:
        found = []
        for photo in map(read_photo, list_photos(folder)):
            middle = np.array(photo.shape[1::-1]) / 2
            faces = protector.detect(photo)
            found.append(any(np.hypot(*(middle - face.centre)) < face.size / 2 for face in faces))
        print(f"{folder.name}: the central face is found in {np.mean(found):.1%} of {len(found)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
