"""Real protection, as the shipped guide and a recognizer outside the loop see it."""

import pickle

import cv2
import numpy as np
import pytest

from helpers import FACE, PORTRAIT, SHARED, moved, needs_shared, rms, scene
from mirage_sdk import Protector
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.diagnostics.benchmark import TimedBackend
from mirage_sdk.evaluation.experiments import posted
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.imaging.geometry import align, cut
from mirage_sdk.protection.guided import SCHEDULES, WEAK_COSINE

EFFORTS = pytest.mark.parametrize("effort", ["realtime", "thorough"])


@pytest.fixture(scope="module")
def backend():
    return open_backend("cpu")


def cosine(backend, *photos_and_faces):
    crops = [cut(photo, align(face.landmarks)) for photo, face in photos_and_faces]
    first, second = backend.run("guide", np.stack(crops))
    return first @ second


def counting(backend, **options):
    counted, calls = TimedBackend(backend), []
    run = counted._run
    counted._run = lambda network, inputs: (calls.append(network), run(network, inputs))[1]
    return Protector(counted, key="test", **options), calls


@EFFORTS
def test_a_posted_face_that_is_found_afresh_no_longer_matches(protector, backend, effort):
    plain, changed = posted(PORTRAIT), posted(protector.with_effort(effort).protect(PORTRAIT))
    before, after = ((photo, *protector.detect(photo)) for photo in (plain, changed))
    assert cosine(backend, (PORTRAIT, FACE), before) > 0.9
    assert cosine(backend, (PORTRAIT, FACE), after) < WEAK_COSINE


@needs_shared
@EFFORTS
def test_a_recognizer_that_never_taught_the_guide_agrees(protector, effort):
    judge = Recognizer(SHARED / "models/judges/sface.onnx")
    photos = PORTRAIT, posted(protector.with_effort(effort).protect(PORTRAIT))
    before, after = (judge.embed([judge.crop(photo, FACE.landmarks)]) for photo in photos)
    assert similarities(before, after) < 0.363


@pytest.mark.parametrize("strength", [0.3, 1])
def test_the_cosine_is_that_of_the_face_as_it_came_out(protector, backend, strength):
    frame, (face,) = protector.with_strength(strength).process(PORTRAIT, faces=[FACE])
    assert face.cosine == pytest.approx(cosine(backend, (PORTRAIT, FACE), (frame, FACE)), abs=1e-3)
    assert face.weak == (strength < 1)
    assert FACE.cosine is None


def test_a_face_that_cannot_be_changed_is_weak(protector):
    (face,) = protector.process(np.zeros_like(PORTRAIT), faces=[FACE]).faces
    assert face.weak


@pytest.mark.parametrize("kind", ["small", "dark", "harsh", "grey"])
def test_a_hard_face_gets_what_it_needs(protector, kind):
    photo, face = {
        "small": (scene((96, 96), (0, 0, 96)), moved(FACE, -0.3, -0.3, 96 / 256)),
        "dark": (PORTRAIT // 8, FACE),
        "harsh": (cv2.addWeighted(PORTRAIT, 2, PORTRAIT, 0, -170), FACE),
        "grey": (PORTRAIT[..., 1:2].repeat(3, axis=2), FACE),
    }[kind]
    frame, (changed,) = protector.with_effort("thorough").process(photo, faces=[face])
    assert not changed.weak
    assert kind != "grey" or (frame == frame[..., :1]).all()


@EFFORTS
def test_a_new_face_gets_the_whole_effort_in_its_first_frame(protector, effort):
    protector = protector.with_effort(effort)
    first = protector.stream().protect(PORTRAIT, faces=[FACE])
    assert (first == protector.protect(PORTRAIT, faces=[FACE])).all()


def test_a_stream_refines_known_faces_in_turn_and_steadily(backend):
    protector, calls = counting(backend)
    frame = scene((768, 256), *((256 * index, 0, 256) for index in range(3)))
    faces, stream = [moved(FACE, 256 * index) for index in range(3)], protector.stream()
    first = stream.protect(frame, faces=faces)
    for _ in range(3):
        calls.clear()
        latest, judged = stream.process(frame, faces=faces)
        assert calls.count("step") == SCHEDULES["realtime"].following_steps < len(faces)
        assert "field_generator" not in calls
        assert not any(face.weak for face in judged)
    for before, earlier, later in zip(
        *(np.hsplit(x, 3) for x in (frame, first, latest)), strict=True
    ):
        assert 0 < rms(earlier, later) < 0.6 * rms(before, earlier)


def test_a_track_that_passes_to_another_person_starts_afresh(backend):
    protector, calls = counting(backend)
    stream, other = protector.stream(), PORTRAIT.copy()
    other[70:170, 85:175] = 255 - other[70:170, 85:175][::-1]
    stream.protect(PORTRAIT, faces=[FACE])
    stream.protect(other, faces=[FACE])
    assert calls.count("field_generator") == 2


def test_weak_crops_are_named(protector, caplog):
    crop = cut(PORTRAIT, align(FACE.landmarks))
    protector.protect_crops(np.stack([crop, crop * 0]))
    assert caplog.messages == ["Only weakly protected: crops [1]."]


def test_a_pickled_stream_starts_afresh_with_the_same_key(protector):
    first = (stream := protector.stream()).protect(PORTRAIT)
    assert (pickle.loads(pickle.dumps(stream)).protect(PORTRAIT) == first).all()


def test_a_thorough_stream_catches_up_when_the_landmarks_jump(protector):
    stream = protector.with_effort("thorough").stream()
    stream.protect(PORTRAIT, faces=[FACE])
    (face,) = stream.process(PORTRAIT, faces=[moved(FACE, 1.5, 1.5)]).faces
    assert face.cosine < 0.05
