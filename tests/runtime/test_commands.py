import json
from importlib.metadata import version

import cv2
import pytest

from helpers import mirage, rms
from mirage_sdk.diagnostics.doctor import clashes


def test_demo_writes_before_and_after(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert mirage("demo") == 0
    assert "Altered 1 face." in capsys.readouterr().out
    picture = cv2.imread("mirage_demo.png")
    assert 1 < rms(picture[:, :384], picture[:, 384:]) < 8


def test_demo_spares_an_existing_file(tmp_path):
    (tmp_path / "mine.png").write_text("mine")
    assert mirage("demo", "-o", tmp_path / "mine.png") == 1
    assert (tmp_path / "mine.png").read_text() == "mine"


def test_bench_accounts_for_every_interface(tmp_path):
    interfaces = ["protect", "in_place", "stream", "nv12", "crops"]
    arguments = ["--size", "480p", "--faces", 0, 2, "--frames", 2, "--interface", *interfaces]
    assert mirage("bench", *arguments, "--json", tmp_path / "bench.json") == 0
    rows = json.loads((tmp_path / "bench.json").read_text())
    assert [(row["interface"], row["found"]) for row in rows] == [
        (i, n) for i in interfaces for n in (0, 2)
    ]
    assert all((row["step_ms"] > 0) == (row["found"] > 0) for row in rows)


def test_bench_with_several_streams_and_a_close_up(tmp_path):
    arguments = ["--size", "480p", "--streams", 3, "--close-up", "--interface", "stream"]
    assert mirage("bench", *arguments, "--frames", 2, "--json", tmp_path / "bench.json") == 0
    (row,) = json.loads((tmp_path / "bench.json").read_text())
    assert (row["streams"], row["found"]) == (3, 1)


def test_doctor(capsys):
    mirage("doctor", "--engine", "cpu")
    assert "passed" in capsys.readouterr().out
    assert mirage("doctor", "--engine", "nowhere") == 1
    assert "neither a backend" in capsys.readouterr().out


def test_clashing_packages_are_spotted():
    assert clashes({"onnxruntime", "onnxruntime-extensions", "opencv-python"}) == []
    first, second = clashes(
        {"onnxruntime", "onnxruntime-gpu", "opencv-python", "opencv-python-headless"}
    )
    assert "uninstall onnxruntime onnxruntime-gpu" in first
    assert "OpenCV" in second


@pytest.mark.parametrize("command", ["protect", "train", "evaluate", "export", "build-engine"])
def test_help(command, capsys):
    with pytest.raises(SystemExit):
        mirage(command, "--help")
    assert "--output" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit):
        mirage("--version")
    assert capsys.readouterr().out == f"mirage {version('mirage-sdk')}\n"
