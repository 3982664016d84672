import cv2
import numpy as np
import pytest

from helpers import FACE, PORTRAIT, moved, rms
from mirage_sdk import InputError, PackedPicture, YuvPicture
from mirage_sdk.imaging.geometry import align, square_placement
from mirage_sdk.imaging.render import Change


def uniform(right=0.0, down=0.0, gain=0.0, offset=0.0):
    inside = np.pad(np.ones((96, 96, 1), np.float32), ((8, 8), (8, 8), (0, 0)))
    return Change(inside * np.float32([offset] * 3), inside * np.float32([right, down, gain]))


@pytest.mark.parametrize(("roll", "shift"), [(0, (0, -2)), (np.pi / 2, (-2, 0))])
def test_a_flow_moves_the_frames_own_detail(roll, shift):
    hairs = np.random.default_rng(0).integers(0, 256, (600, 600), np.uint8)
    frame = hairs.copy()
    PackedPicture(frame).apply(uniform(right=0.5), square_placement(300, 300, 448, roll, 112))
    middle = np.s_[150:450, 150:450]
    assert rms(frame[middle], np.roll(hairs, shift, (0, 1))[middle]) < 0.5
    assert (frame[:70] == hairs[:70]).all()


def test_gain_and_offset_are_exact_and_can_be_undone():
    frame = np.full((112, 112, 4), (40, 100, 250, 77), np.uint8)
    undo = PackedPicture(frame).apply(uniform(gain=0.1, offset=3), np.eye(2, 3))
    assert frame[56, 56].tolist() == [47, 113, 255, 77]
    undo()
    assert (frame == (40, 100, 250, 77)).all()


@pytest.mark.parametrize("bits", [8, 10])
def test_yuv_is_rendered_as_bgr_is(bits):
    planes = cv2.cvtColor(PORTRAIT // 2 + 40, cv2.COLOR_BGR2YUV_I420)
    planes = planes.astype(np.uint8 if bits == 8 else np.uint16) << (bits - 8)
    picture = YuvPicture(planes[:256], *planes[256:].reshape(2, 128, 128), bits=bits)
    before, expected = picture.bgr(), picture.bgr()
    for each in (picture, PackedPicture(expected)):
        each.apply(uniform(0.5, -0.4, 0.2, -6), align(FACE.landmarks))
    assert rms(picture.bgr(), expected) < 0.1 * rms(before, expected)


@pytest.mark.parametrize(("aspect", "size"), [(2, (256, 512)), (0.5, (512, 256))])
def test_pixels_that_are_not_square_are_protected_as_they_are_shown(protector, aspect, size):
    picture = PackedPicture(cv2.resize(PORTRAIT, size), pixel_aspect=aspect)
    assert picture.shape == picture.grey().shape == (512, 512)
    (face,) = protector.protect_picture(picture)
    assert np.abs(face.landmarks - moved(FACE, scale=2).landmarks).max() < 12
    assert not face.weak


def test_twelve_bits_in_sixteen_are_protected_and_stay_twelve(protector):
    frame = PORTRAIT.astype(np.uint16) * 16
    (face,) = protector.protect_picture(PackedPicture(frame))
    assert not face.weak
    assert frame.max() < 4096


@pytest.mark.parametrize("pixels", [PORTRAIT / 255, PORTRAIT[..., :2], PORTRAIT[:0]])
def test_a_wrong_packed_picture_is_refused(pixels):
    with pytest.raises(InputError, match="uint8 or uint16"):
        PackedPicture(pixels)


def test_a_hot_pixel_does_not_change_the_result(protector):
    frames = [PORTRAIT.astype(np.uint16) * 4 for _ in range(2)]
    frames[1][0, 0] = 65535
    for frame in frames:
        protector.protect_picture(PackedPicture(frame), [FACE])
    assert rms(frames[0][1:], frames[1][1:]) < 1


@pytest.mark.parametrize(("options", "cause"), [({"matrix": "bt470"}, "bt709"), ({}, "bits=16")])
def test_a_wrong_yuv_picture_is_refused(options, cause):
    luma, chroma = np.full((8, 8), 512 << 6, np.uint16), np.zeros((4, 4, 2), np.uint16)
    with pytest.raises(InputError, match=cause):
        YuvPicture(luma, chroma, bits=10, **options)
