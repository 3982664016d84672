import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import PORTRAIT, SHARED, mirage, needs_shared, scene, write_clip
from mirage_sdk import hub


@pytest.fixture
def verify(tmp_path, capsys, recognizer):
    def run(original, protected, *options):
        paths = []
        for name, photo in (("original.png", original), ("protected.png", protected)):
            if isinstance(photo, np.ndarray):
                cv2.imwrite(str(tmp_path / name), photo)
            paths.append(tmp_path / name if isinstance(photo, np.ndarray) else photo)
        options = options or ("--recognizer", recognizer, "--threshold", 0.9)
        return mirage("verify", *paths, *options), "".join(capsys.readouterr())

    return run


def test_an_unchanged_face_matches_however_it_was_saved(verify, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(PORTRAIT[..., ::-1])).save(tmp_path / "turned.jpg", exif=exif)
    resized, moved = cv2.resize(PORTRAIT, (150, 150)), scene((500, 300), (200, 20, 256))
    for copy in (PORTRAIT, resized, moved, np.rot90(PORTRAIT), tmp_path / "turned.jpg"):
        status, text = verify(PORTRAIT, copy)
        assert status == 1
        assert "matches 1 of the 1 face found" in text


def test_each_face_gets_its_own_verdict(verify):
    original = scene((512, 256), (0, 0, 256))
    original[:, 256:] = PORTRAIT[:, ::-1]
    hidden = original.copy()
    hidden[70:170, 85:175] = 128
    _, text = verify(original, hidden)
    assert [line.split()[-1] for line in text.splitlines()[1:3]] == ["no", "yes"]


def test_nothing_passes_that_was_not_checked(verify, recognizer, tmp_path):
    blank = np.zeros((200, 300, 3), np.uint8)
    cases = {
        "No face was found": (blank, blank),
        "cropped, turned or another photo": (PORTRAIT, blank),
        "is not a photo": (PORTRAIT, write_clip(tmp_path / "clip.mp4", [PORTRAIT])),
        "cannot be read": (tmp_path / "absent.png", PORTRAIT),
        "--threshold;": (PORTRAIT, PORTRAIT, "--recognizer", recognizer),
        "between -1 and 1": (PORTRAIT, PORTRAIT, "--threshold", "nan"),
    }
    for message, arguments in cases.items():
        status, text = verify(*arguments)
        assert status == 1
        assert message in text


@needs_shared
def test_sface_is_the_default(verify, monkeypatch, protector):
    monkeypatch.setattr(hub, "download", lambda *_: SHARED / "models/judges/sface.onnx")
    strong = protector.with_strength(2.5).protect(PORTRAIT)
    assert verify(PORTRAIT, PORTRAIT, "--threshold", 0.99)[0] == 1
    status, text = verify(PORTRAIT, strong, "--recognizer", SHARED / "models/judges/sface.onnx")
    assert status == 0
    assert "matches 0 of the 1 face found, at a cosine of 0.363" in text
