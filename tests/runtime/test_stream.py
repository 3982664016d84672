import cv2
import numpy as np
import pytest

from helpers import FACE, FACE_AREA, PORTRAIT, assert_found, moved, rms, scene
from mirage_sdk import Face, PackedPicture
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.tracker import GUESSES_FOR_EACH_DOUBTFUL_FIND, HOLD_FRAMES, Tracker
from mirage_sdk.imaging.geometry import transform

HALF_A_SECOND = 7  # frames, at 15 a second


@pytest.fixture(scope="module")
def follower():
    """Makes a function from one camera's frames to their faces by track number."""
    finder = Finder(open_backend("cpu"))

    def make(thorough=False):
        tracker = Tracker(finder, 32, thorough)
        return lambda frame, found=None: tracker.update(PackedPicture(frame), found)

    return make


def beside_a_lying_person(turns):
    frame = scene((800, 450), (0, 0, 256))
    frame[:256, 300:556] = np.rot90(PORTRAIT, -turns)
    return frame, moved(FACE.turned_back(turns, PORTRAIT.shape), 300)


def test_a_new_face_is_changed_in_its_first_frame(protector):
    stream = protector.stream()
    stream.protect(scene((640, 360)))
    frame = scene((640, 360), (0, 0, 256))
    after, faces = stream.process(frame)
    assert_found(faces, FACE)
    assert rms(after[FACE_AREA], frame[FACE_AREA]) > 1


@pytest.mark.parametrize("thorough", [False, True])
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_clip_has_its_face_in_every_frame(follower, turns, thorough):
    follow, frame = follower(thorough), np.rot90(PORTRAIT, -turns)
    for _ in range(HALF_A_SECOND):
        (number, face), *others = follow(frame).items()
        assert (number, others) == (0, [])
        assert_found([face], FACE.turned_back(turns, PORTRAIT.shape))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_thorough_stream_has_a_turned_newcomer_at_once(follower, turns):
    follow, (frame, lying) = follower(thorough=True), beside_a_lying_person(turns)
    follow(scene((800, 450), (0, 0, 256)))
    assert_found(list(follow(frame).values()), FACE, lying)


@pytest.mark.parametrize("turns", [1, 2, 3])
@pytest.mark.parametrize("frames_before", range(1, HALF_A_SECOND))
def test_a_live_stream_has_a_turned_newcomer_in_half_a_second(follower, frames_before, turns):
    follow, (frame, lying) = follower(), beside_a_lying_person(turns)
    for _ in range(frames_before):
        follow(scene((800, 450), (0, 0, 256)))
    faces = [list(follow(frame).values()) for _ in range(HALF_A_SECOND + 2)]
    for each in faces[HALF_A_SECOND - 1 :]:
        assert_found(each, FACE, lying)


@pytest.mark.parametrize("found", [None, []])
def test_a_face_is_followed_through_a_whole_roll(follower, found):
    follow, ground = follower(), scene((640, 480), (190, 120, 256))
    follow(ground)
    for degrees in range(10, 361, 10):
        turn = cv2.getRotationMatrix2D((320, 240), degrees, 1)
        frame = cv2.warpAffine(ground, turn, (640, 480), borderMode=cv2.BORDER_REPLICATE)
        expected = transform(moved(FACE, 190, 120).landmarks, turn)
        assert np.abs(follow(frame, found)[0].landmarks - expected).mean() < 5


@pytest.mark.parametrize("brightness", [1, 0.06])
@pytest.mark.parametrize("found", [None, [], [FACE]])
def test_no_number_survives_a_cut(follower, found, brightness):
    first = scene((640, 360), (0, 0, 256))
    second = first.copy()
    second[:, 256:450], second[:, 450:] = 250, 10
    first, second = (np.rint(each * brightness).astype(np.uint8) for each in (first, second))
    follow = follower()
    numbers = [list(follow(first))] + [list(follow(f, found)) for f in (second, second, first)]
    assert numbers == [[0], [1], [1], [2]]


def test_noise_in_the_dark_is_no_cut(follower):
    follow, random = follower(), np.random.default_rng(0)
    dark = scene((640, 360), (0, 0, 256)) * 0.06
    for _ in range(5):
        noisy = dark + random.normal(0, 1.5, (360, 640, 1))
        assert list(follow(noisy.clip(0, 255).astype(np.uint8))) == [0]


def test_someone_else_in_the_same_place_gets_a_new_number(follower):
    cbook = pytest.importorskip("matplotlib.cbook")
    hopper = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    first = scene((640, 360), (0, 0, 256))
    second = first.copy()
    second[:256, :256] = cv2.resize(hopper[:480, 20:500], (256, 256), interpolation=cv2.INTER_AREA)
    follow = follower()
    assert [list(follow(frame)) for frame in (first, first, second, second)] == [[0], [0], [1], [1]]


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
