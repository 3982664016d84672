import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from helpers import (
    FACE,
    PORTRAIT,
    SHARED,
    YUNET,
    assert_found,
    assert_only_face_changed,
    moved,
    needs_shared,
    scene,
)
from mirage_sdk import ModelError, PackedPicture, Protector, YuNetDetector, YuvPicture
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.detection import builtin as detector
from mirage_sdk.detection.builtin import BuiltinDetector
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.repeats import without_repeats
from mirage_sdk.faces import overlaps
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, square_placement, transform

both_efforts = pytest.mark.parametrize("thorough", [False, True])


@pytest.fixture(scope="module")
def finder():
    return Finder(open_backend("cpu"))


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
    corner, eye = (replace(moved(FACE, *at, 0.2), score=0.8) for at in ((-15, -12), (14, 17)))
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


@both_efforts
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_person_lying_beside_an_upright_one(finder, turns, thorough):
    frame = scene((640, 360), (0, 0, 256))
    frame[:256, 300:556] = np.rot90(PORTRAIT, -turns)
    lying = moved(FACE.turned_back(turns, PORTRAIT.shape), 300)
    assert_found(finder.find(PackedPicture(frame), 32, not thorough, thorough), FACE, lying)


def test_a_turned_picture_is_searched_as_closely_as_an_upright_one(finder):
    frame = scene((1280, 720), (0, 0, 256), (600, 300, 76), (900, 300, 40))
    upright = finder.find(PackedPicture(frame), 32, thorough=True)
    turned = finder.find(PackedPicture(np.rot90(frame, -1)), 32, thorough=True)
    assert len(upright) == 3
    assert_found(turned, *(face.turned_back(1, frame.shape) for face in upright))


@both_efforts
@pytest.mark.parametrize("side", [90, 256, 700])
@pytest.mark.parametrize("beside_light", [False, True])
def test_a_face_at_6_percent_brightness(finder, beside_light, side, thorough):
    frame = np.rint(scene((1280, 720), (60, 10, side)) * 0.06).astype(np.uint8)
    frame[:, 800:] = 230 if beside_light else frame[:, 800:]
    faces = finder.find(PackedPicture(frame), 32, thorough=thorough)
    assert_found(faces, moved(FACE, 60, 10, side / 256))


@pytest.mark.parametrize("hot_pixel", [False, True])
def test_a_face_in_12_bits_of_16(finder, hot_pixel):
    pixels = PORTRAIT.astype(np.uint16) * 16
    pixels[0, 0] = 65535 * hot_pixel  # which hides how few bits are in use
    assert_found(finder.find(PackedPicture(pixels), 32), FACE)


@both_efforts
def test_a_dark_face_in_noisy_limited_range_video(finder, thorough):
    grey = cv2.cvtColor(scene((640, 360), (60, 10, 256)), cv2.COLOR_BGR2GRAY)
    noise = np.random.default_rng(0).normal(0, 1, grey.shape)
    luma = np.rint(16 + grey * 0.06 * 219 / 255 + noise).astype(np.uint8)
    picture = YuvPicture(luma, np.full((180, 320, 2), 128, np.uint8))
    assert_found(finder.find(picture, 32, thorough=thorough), moved(FACE, 60, 10))


@both_efforts
@pytest.mark.parametrize("level", [0, 5, 18, 120])
def test_noise_is_not_brightened_into_faces(finder, level, thorough):
    noise = np.random.default_rng(level).normal(level, 2, (360, 640)).clip(0, 255)
    assert not finder.find(PackedPicture(noise.astype(np.uint8)), 32, thorough=thorough)


@both_efforts
@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3), (17, 17)])
def test_slivers_have_no_faces(finder, shape, thorough):
    assert not finder.find(PackedPicture(np.full(shape, 9, np.uint8)), 32, True, thorough)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_160_px_profile_is_found_once(finder, mirrored):
    photo = cv2.resize(pytest.importorskip("skimage.data").camera()[:300], None, fx=2, fy=2)
    picture = PackedPicture(photo[:, ::-1] if mirrored else photo)
    (face,) = [face for face in finder.find(picture, 32, thorough=True) if face.size > 64]
    x, y = face.landmarks.mean(axis=0)
    assert np.hypot((1023 - x if mirrored else x) - 490, y - 320) < 25  # model-labelled


@needs_shared
def test_a_nodding_profile(finder):
    photo = cv2.imread(str(SHARED / "data/eval/scenes/images/19_Couple_Couple_19_254.webp"))
    boxes = [face.box for face in finder.find(PackedPicture(photo), 32, thorough=True)]
    assert overlaps(np.array(boxes), np.array([[606, 42, 714, 202]])).max() > 0.4


@needs_shared
@pytest.mark.parametrize(("thorough", "least"), [(False, 0.9), (True, 0.948)])
def test_recall_inside_1080p(finder, thorough, least):
    scenes, found = SHARED / "data/eval/scenes", []
    for name, labelled in json.loads((scenes / "faces.json").read_bytes()).items():
        photo = cv2.imread(str(scenes / name))
        scale = 640 / max(photo.shape)
        photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        frame = cv2.copyMakeBorder(photo, 0, 1080 - len(photo), 0, 1920 - photo.shape[1], 0)
        boxes = [face.box for face in finder.find(PackedPicture(frame), 32, thorough=thorough)]
        truth = np.array([face["box"] for face in labelled]) * scale
        truth = truth[truth[:, 3] - truth[:, 1] >= 32]
        found += list((overlaps(truth, np.reshape(boxes, (-1, 4))) >= 0.4).any(axis=1))
    assert np.mean(found) >= least


def test_parts_and_repeats_of_a_face_go_and_its_neighbours_stay():
    def like_face(score, *place):
        return replace(moved(FACE, *place), score=score)

    ear, whole_head = like_face(0.7, 135, 80, 0.25), like_face(0.98, -90, -85, 1.7)
    behind, child = like_face(0.7, 70, -30), like_face(0.99, 85, 125, 0.3)
    parting, afar = like_face(0.8, 105, 25, 0.2), like_face(0.6, 30, 90, 0.2)
    faces = [ear, whole_head, parting, afar, behind, child, FACE]
    assert without_repeats(faces) == [FACE, child, behind, afar]


def test_the_built_in_detector_can_be_passed_as_any_other(protector):
    passed = Protector("cpu", detector=BuiltinDetector()).detect(PORTRAIT)
    for faces in (passed, BuiltinDetector().detect(PORTRAIT)):
        assert [face.box for face in faces] == [face.box for face in protector.detect(PORTRAIT)]


@pytest.mark.parametrize(("reads_grey", "channels"), [(False, (3,)), (True, ())])
def test_a_callers_detector_sees_each_turn_once_in_the_form_it_reads(finder, reads_grey, channels):
    shapes = []

    def detect(frame, min_face):
        shapes.append(frame.shape)
        return BuiltinDetector(finder.backend).detect(frame, min_face)

    theirs = Finder(finder.backend, SimpleNamespace(detect=detect, reads_grey=reads_grey))
    frame = scene((300, 256), (0, 0, 256))
    faces = theirs.find(PackedPicture(np.rot90(frame, -1)), 32, thorough=True)
    assert_found(faces, FACE.turned_back(1, frame.shape))
    assert shapes == [(300, 256, *channels), (256, 300, *channels)] * 2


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
