import numpy as np
import pytest

from helpers import FACE, FACE_AREA, PORTRAIT, moved, rms, scene
from mirage_sdk import Face
from mirage_sdk.detection.tracker import GUESSES_FOR_EACH_DOUBTFUL_FIND, HOLD_FRAMES


def test_a_new_face_is_changed_in_its_first_frame(protector):
    stream = protector.stream()
    stream.protect(scene((640, 360)))
    frame = scene((640, 360), (0, 0, 256))
    assert (stream.protect(frame) == protector.protect(frame)).all()


def test_a_dropout_is_covered_and_the_face_is_followed(protector):
    stream = protector.stream()
    stream.protect(scene((640, 360), (0, 0, 256)))
    for right in range(8, 80, 8):
        (face,) = stream.process(scene((640, 360), (right, 0, 256)), faces=[]).faces
        assert np.abs(face.landmarks - moved(FACE, right).landmarks).max() < 7


def test_an_occluded_face_is_held_for_a_while(protector):
    stream, frame = protector.stream(), scene((640, 360), (0, 0, 256))
    stream.protect(frame)
    frame[50:190, 70:190] = 90
    scores = [[face.score for face in stream.process(frame).faces] for _ in range(HOLD_FRAMES + 2)]
    assert scores == [[0]] * HOLD_FRAMES + [[], []]


@pytest.mark.parametrize("finds", [1, 3, 20])
def test_a_doubtful_face_is_held_longer_the_more_often_it_was_found(protector, finds):
    stream, frame = protector.stream(), scene((256, 256))
    for _ in range(finds):
        stream.protect(frame, faces=[Face(FACE.box, FACE.landmarks, 0.6)])
    held = sum(len(stream.process(frame, faces=[]).faces) for _ in range(HOLD_FRAMES + 2))
    assert held == min(finds * GUESSES_FOR_EACH_DOUBTFUL_FIND, HOLD_FRAMES)


def test_a_scene_cut_leaves_no_ghost(protector):
    stream = protector.stream()
    stream.protect(PORTRAIT)
    for other in (scene((256, 256)), scene((100, 50))):
        assert (stream.protect(other) == other).all()


def test_a_step_in_exposure_or_a_pan_is_no_cut(protector):
    stream = protector.stream()
    stream.protect(PORTRAIT)
    for frame in (np.clip(PORTRAIT, 0, 225) + 30, np.roll(PORTRAIT, 14, axis=1)):
        assert len(stream.process(frame, faces=[]).faces) == 1


def test_jitter_is_damped_and_motion_is_not(protector):
    stream, random = protector.stream(), np.random.default_rng(0)
    shaky = [moved(FACE, *random.normal(0, 0.7, 2)) for _ in range(20)]
    steady = [stream.process(PORTRAIT, faces=[face]).faces[0] for face in shaky]
    steps = [np.diff([face.landmarks for face in faces], axis=0).std() for faces in (shaky, steady)]
    assert steps[1] < 0.6 * steps[0]
    (face,) = stream.process(PORTRAIT, faces=[moved(FACE, 15)]).faces
    assert np.allclose(face.landmarks, moved(FACE, 15).landmarks)


def test_streams_share_no_state(protector):
    protector.stream().protect(PORTRAIT)
    assert rms(protector.stream().protect(PORTRAIT, faces=[])[FACE_AREA], PORTRAIT[FACE_AREA]) == 0
