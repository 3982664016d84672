import json
import re
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from helpers import FACE, PORTRAIT, SHARED, YUNET, mirage, needs_shared
from mirage_sdk import InputError, Protector
from mirage_sdk.evaluation.experiments import Shot, experiment
from mirage_sdk.evaluation.identification import Lineup
from mirage_sdk.evaluation.protocol import evaluate, list_people
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.evaluation.report import page


class FindsThePortrait:
    def __init__(self, at_least=0):
        self.at_least = at_least

    def detect(self, frame, min_face):
        return [FACE] if frame.mean() >= self.at_least else []


@pytest.fixture
def people(tmp_path):
    for person, photo in (("light", PORTRAIT), ("dark", PORTRAIT[::-1] // 3)):
        (tmp_path / person).mkdir()
        for index in range(3):
            cv2.imwrite(str(tmp_path / person / f"{index}.png"), photo)
    return list_people(tmp_path)


@pytest.fixture(scope="module")
def shot(protector):
    return Shot(PORTRAIT, FACE, protector, protector.protect(PORTRAIT))


def test_identification_scores():
    def at(*degrees):
        return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])

    # Each person's gallery photo comes first. Protection turns one probe to the other person.
    clean, protected = at(0, 10, 30, 90, 85), at(0, 10, 70, 90, 85)
    lineup = Lineup(np.stack([clean, protected]), np.array([0, 0, 0, 1, 1]))
    assert lineup.threshold == pytest.approx(0.5, abs=1e-3)
    assert lineup.worst([(0, 0)]) == {"rank1": 1, "tar": 1}
    assert lineup.worst([(1, 0)]) == pytest.approx({"rank1": 2 / 3, "tar": 2 / 3})
    assert lineup.share(1) == 1  # the gallery's protection did nothing, and the worse side counts


@pytest.mark.parametrize("name", ["blur-instead", "pixelate-instead", "swap-instead"])
def test_baselines_are_as_visible_as_protection(shot, name):
    assert shot.psnr(experiment(name)(shot)) == pytest.approx(shot.psnr(shot.protected), abs=1.5)


@pytest.mark.parametrize(
    ("mild", "harsh"),
    [
        ("jpeg=95", "jpeg=20"),
        ("side=200", "side=64"),
        ("blur=0.5", "blur=2"),
        ("h264=18", "h264=40"),
        ("strength=0.5", "strength=1.5"),
        ("clean-face=64", "face=64"),
        ("low-band", "face=40"),
    ],
)
def test_a_harsher_experiment_changes_the_photo_more(shot, mild, harsh):
    assert shot.psnr(experiment(mild)(shot)) > shot.psnr(experiment(harsh)(shot)) + 1


@pytest.mark.parametrize(
    "text", ["jpg=50", "jpeg", "jpeg=nan", "blur=-1", "low-band=1", "denoiser=x"]
)
def test_a_wrong_experiment_is_named(text):
    with pytest.raises(InputError, match=text.partition("=")[0]):
        experiment(text)


def test_the_page_is_self_contained_and_names_stay_text(people, recognizer):
    judge = Recognizer(recognizer)
    judge.name = "<script>&"
    tried = {name: experiment(name) for name in ("strength=0.6", "strength=1.4")}
    protector = Protector(detector=FindsThePortrait())
    report, sheet = evaluate(protector, people, [judge], FindsThePortrait(), 1, tried)
    weak, strong = (each["psnr"] for each in report["experiments"].values())
    assert weak > report["psnr"] > strong
    html = page(report, sheet)
    assert "<script" not in html
    assert "&lt;script&gt;&amp;" in html
    assert re.findall(r'(?:src|href)="([^#].{4})', html) == ["data:"]
    plots = [ElementTree.fromstring(svg) for svg in re.findall("<svg.*?</svg>", html, re.DOTALL)]
    assert len(plots) == 2


def test_a_missed_face_counts_as_recognised_and_flatters_no_figure(recognizer, people):
    protector = Protector(detector=FindsThePortrait(at_least=80))
    report, sheet = evaluate(protector, people, [Recognizer(recognizer)], FindsThePortrait())
    assert (report["people"], report["probes"], report["face_found"]) == (2, 4, 0.5)
    assert 29 < report["psnr"] < 36
    assert report["shared_pattern"] == pytest.approx(1)
    assert report["judges"]["tiny"]["clean"]["rank1"] == 1
    assert report["judges"]["tiny"]["share"] >= 0.5
    assert not np.array_equal(sheet[:250], sheet[250:])


@needs_shared
def test_the_shipped_weights_on_celebahq(tmp_path):
    judge = SHARED / "models/judges/sface.onnx"
    arguments = ["--judges", judge, "--yunet", YUNET, "--keys", 1, "--effort", "realtime"]
    assert mirage("evaluate", SHARED / "data/eval/celebahq", *arguments, "-o", tmp_path) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["judges"]["sface"]["share"] <= 0.2
    assert report["psnr"] >= 32
    assert report["ssim"] >= 0.93
    assert report["shared_pattern"] <= 0.05
    assert report["weak"] <= 0.1
    assert report["face_found"] >= 0.99
    assert cv2.imread(str(tmp_path / "sheet.png")).shape == (1500, 2000, 3)
