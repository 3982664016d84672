import cv2
import numpy as np
import pytest

from helpers import FACE, PORTRAIT, assert_only_face_changed, rms
from mirage_sdk import InputError, PackedPicture, Protector, YuvPicture
from mirage_sdk.diagnostics.benchmark import to_nv12

I420 = cv2.cvtColor(PORTRAIT, cv2.COLOR_BGR2YUV_I420)


@pytest.mark.parametrize(
    ("name", "order"), [("rgb", [2, 1, 0]), ("bgra", [0, 1, 2, 3]), ("rgba", [2, 1, 0, 3])]
)
def test_channel_orders_agree(protector, name, order):
    alpha = np.full((256, 256), 77, np.uint8)
    frame = np.dstack([PORTRAIT, alpha])[..., order]
    expected = np.dstack([protector.protect(PORTRAIT), alpha])[..., order]
    assert (Protector(key="test", pixel_format=name).protect(frame) == expected).all()


def test_nv12_and_i420_agree_and_leave_the_rest_bit_identical():
    planar = Protector(key="k", pixel_format="i420").protect(I420)
    paired = Protector(key="k", pixel_format="nv12").protect(to_nv12(PORTRAIT))
    assert_only_face_changed(I420[:256], planar[:256], noise=0)
    assert rms(planar[:256], paired[:256]) < 0.3


@pytest.mark.parametrize("bits", [8, 10])
def test_yuv_gets_the_change_that_bgr_gets(protector, bits):
    frame = I420.astype(np.uint8 if bits == 8 else np.uint16) << (bits - 8)
    picture = YuvPicture(frame[:256], *frame[256:].reshape(2, 128, 128), bits=bits, matrix="bt601")
    before = picture.bgr()
    assert rms(before, PORTRAIT) < 4
    protector.protect_picture(picture, [FACE])
    after = picture.bgr()
    assert rms(after, protector.protect(before, faces=[FACE])) < 0.3 * rms(after, before)
    assert frame.max() < 2**bits


def test_16_bits_keep_their_precision(protector):
    frame = PORTRAIT.astype(np.uint16) * 257
    protector.protect_picture(PackedPicture(frame), [FACE])
    assert rms(frame / 257, protector.protect(PORTRAIT, faces=[FACE])) < 0.4
    assert (frame % 257).any()


@pytest.mark.parametrize("name", ["bgr", "nv12"])
@pytest.mark.parametrize("step", [1, -1, 2])
def test_strided_frames_in_place(name, step):
    frame = PORTRAIT if name == "bgr" else to_nv12(PORTRAIT)
    memory = np.zeros((len(frame), 600, *frame.shape[2:]), np.uint8)
    view = memory[:, ::step][:, :256]
    view[:] = frame
    protector = Protector(pixel_format=name)
    protector.protect(view, in_place=True)
    assert (view == protector.protect(frame)).all()
    view[:] = 0
    assert not memory.any()


def test_strided_i420_is_copied_or_refused():
    view = np.pad(I420, ((0, 0), (0, 8)))[:, :256]
    protector = Protector(pixel_format="i420")
    assert (protector.protect(view) == protector.protect(I420)).all()
    with pytest.raises(InputError, match="YuvPicture"):
        protector.protect(view, in_place=True)
    with pytest.raises(InputError, match="3 / 2"):
        protector.protect(PORTRAIT)
