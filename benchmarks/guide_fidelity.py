"""The shipped guide's mean cosine to its teacher's centred embedding, on faces it has not seen.

python benchmarks/guide_fidelity.py PHOTOS TEACHER.onnx
"""

import sys
from pathlib import Path

import numpy as np

from mirage_sdk.backends.choose import open_backend
from mirage_sdk.detection.builtin import BuiltinDetector
from mirage_sdk.evaluation.photos import list_photos, read_still
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, cut


def main(photos: Path, teacher_path: Path) -> None:
    backend, teacher = open_backend("cpu", threads=1), Recognizer(teacher_path, threads=1)
    crops = []
    for photo in map(read_still, list_photos(photos)):
        if faces := BuiltinDetector(backend).detect(photo):
            crops.append(cut(photo, align(max(faces, key=lambda face: face.size).landmarks)))
    theirs = teacher.embed([teacher.crop(crop, CROP_LANDMARKS) for crop in crops])
    theirs /= np.linalg.norm(theirs, axis=1, keepdims=True)
    ours = backend.run("guide", np.stack(crops))[:, : theirs.shape[1]]
    cosines = similarities(ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)).diagonal()
    print(f"{cosines.mean():.3f} over {len(crops)} faces")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
