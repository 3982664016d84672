import pickle
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers import (
    FACE,
    PORTRAIT,
    YUNET,
    assert_found,
    assert_only_face_changed,
    moved,
    needs_shared,
    scene,
)
from mirage_sdk import ModelError, PackedPicture, Protector, YuNetDetector
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.detection import builtin as detector
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, square_placement, transform


def test_alignment_recovers_a_known_placement():
    placement = square_placement(300, 200, 250, 0.6, 112)
    assert np.allclose(align(transform(CROP_LANDMARKS, placement)), placement)
    assert np.allclose(transform(np.array([55.5, 55.5]), placement), (300, 200))


@pytest.mark.parametrize("side", [76, 100, 160, 256, 330, 420, 700, 1080])
def test_faces_of_every_size_at_1080p(protector, side):
    frame = scene((1920, 1080), (501, 0, side))
    assert_found(protector.detect(frame), moved(FACE, 501, 0, side / 256))


def test_a_40_px_face_in_24_megapixels_on_a_tile_border(protector):
    frame = scene((6000, 4000), (4040, 3800, 90))
    assert_found(protector.detect(frame), moved(FACE, 4040, 3800, 90 / 256))


def test_a_face_that_overfills_the_frame(protector):
    frame = cv2.resize(PORTRAIT[78:168, 85:172], None, fx=10, fy=10)
    assert_found(protector.detect(frame), moved(FACE, -850, -780, 10))


def test_a_false_alarm_neither_hides_a_close_up_nor_marks_its_eye(protector, monkeypatch):
    locate, close_up = detector.locate, PORTRAIT[60:180, 68:188]
    corner, eye = (replace(moved(FACE, *at, 0.2), score=0.7) for at in ((-15, -12), (14, 17)))
    answers = iter([lambda *_: [corner, eye], locate])
    monkeypatch.setattr(detector, "locate", lambda *arguments: next(answers)(*arguments))
    assert_found(protector.detect(close_up), moved(FACE, -68, -60), corner)


def test_a_face_cut_by_the_edge(protector):
    assert_found(protector.detect(PORTRAIT[:, 104:]), moved(FACE, -104))


def test_a_crowd(protector):
    corners = [(160 * column, 160 * row) for column in range(10) for row in range(5)]
    frame = scene((1600, 800), *((*corner, 160) for corner in corners))
    assert_found(protector.detect(frame), *(moved(FACE, *corner, 160 / 256) for corner in corners))


@pytest.mark.parametrize("degrees", [-40, 40, 90, 180, 270])
def test_rolled_heads(protector, degrees):
    turn = cv2.getRotationMatrix2D((150, 140), degrees, 1)
    frame = cv2.warpAffine(PORTRAIT, turn, (330, 290), borderMode=cv2.BORDER_REPLICATE)
    face, *others = protector.find_faces(PackedPicture(frame), any_orientation=abs(degrees) > 45)
    # A false alarm elsewhere is tolerable. One on the face would change it twice.
    assert all(np.hypot(*np.subtract(o.centre, face.centre)) > face.size / 2 for o in others)
    assert np.abs(face.landmarks - transform(FACE.landmarks, turn)).mean() < 5


def test_min_face_reaches_smaller_faces():
    frame = scene((640, 360), (300, 100, 40))
    assert len(Protector(min_face=16).detect(frame)) == 1


@needs_shared
def test_yunet_as_the_detector():
    protector = pickle.loads(pickle.dumps(Protector(detector=YuNetDetector(YUNET))))
    frame, faces = protector.process(PORTRAIT)
    assert_found(faces, FACE)
    assert_only_face_changed(PORTRAIT, frame, noise=0)


def test_a_file_that_is_not_yunet(tmp_path):
    (tmp_path / "x.onnx").write_text("text")
    with pytest.raises(ModelError, match="not YuNet"):
        YuNetDetector(tmp_path / "x.onnx")


def test_a_folder_without_the_int8_scanner_finds_the_same_faces(protector, tmp_path):
    shipped = ModelFolder(SHIPPED)
    graphs = {name: shipped.read(name) for name in shipped.hashes if "int8" not in name}
    assert len(graphs) == len(shipped.hashes) - 1
    ModelFolder.write(tmp_path, graphs, shipped.manifest)
    frame = scene((1920, 1080), (50, 50, 80), (300, 100, 256), (900, 200, 800))
    faces = protector.detect(frame)
    assert len(faces) == 3
    assert_found(Protector(tmp_path).detect(frame), *faces)
