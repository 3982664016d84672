import json

import cv2
import numpy as np
import pytest

from helpers import FACE, PORTRAIT, SHARED, YUNET, mirage, needs_shared
from mirage_sdk import Protector
from mirage_sdk.recognizer import Recognizer
from mirage_train.evaluation import evaluate, list_people


class FindsThePortrait:
    def __init__(self, at_least=0):
        self.at_least = at_least

    def detect(self, frame, min_face):
        return [FACE] if frame.mean() >= self.at_least else []


def test_a_missed_face_counts_as_recognised_and_flatters_no_figure(recognizer, tmp_path):
    for person, photo in (("light", PORTRAIT), ("dark", PORTRAIT[::-1] // 3)):
        (tmp_path / person).mkdir()
        for index in range(3):
            cv2.imwrite(str(tmp_path / person / f"{index}.png"), photo)
    protector = Protector(detector=FindsThePortrait(at_least=80))
    report, sheet = evaluate(
        protector, list_people(tmp_path), [Recognizer(recognizer)], FindsThePortrait()
    )
    assert (report["people"], report["probes"], report["face_found"]) == (2, 4, 0.5)
    assert 30 < report["psnr"] < 33
    assert report["shared_pattern"] == pytest.approx(1)
    assert report["judges"]["tiny"]["clean"]["rank1"] == 1
    assert report["judges"]["tiny"]["share"] >= 0.5
    assert not np.array_equal(sheet[:250], sheet[250:])


@needs_shared
def test_the_shipped_weights_on_lfw(tmp_path):
    judges = sorted(SHARED.glob("models/judges/*.onnx"))
    arguments = ["--judges", *judges, "--yunet", YUNET, "--keys", 1, "-o", tmp_path]
    assert mirage("evaluate", SHARED / "data/eval/lfw", *arguments) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert all(judge["share"] <= 0.55 for judge in report["judges"].values())
    assert report["psnr"] >= 30.85
    assert report["ssim"] >= 0.89
    assert report["shared_pattern"] <= 0.15
    assert report["cosine_between_keys"] <= 0.5
    assert report["face_found"] >= 0.99
    assert cv2.imread(str(tmp_path / "sheet.png")).shape == (1500, 2000, 3)
