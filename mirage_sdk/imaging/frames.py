"""Checks the arrays that callers pass, and views them as pictures."""

from typing import Literal, get_args

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.pictures import PackedPicture, Picture, YuvPicture

PixelFormat = Literal["bgr", "rgb", "bgra", "rgba", "nv12", "i420"]


def check_pixel_format(pixel_format: str) -> None:
    """Raise unless the name is known."""
    if pixel_format not in (known := get_args(PixelFormat)):
        raise InputError(f"pixel_format must be one of {', '.join(known)}; got {pixel_format!r}.")


def check_uint8(frame: object) -> None:
    """Raise unless `frame` is an array of 8-bit levels."""
    if not isinstance(frame, np.ndarray):
        hint = "cv2.imread and VideoCapture.read give None when they fail"
        hint = hint if frame is None else "convert it with numpy.asarray"
        raise InputError(f"Expected a NumPy array, got {type(frame).__name__}: {hint}.")
    if frame.dtype != np.uint8:
        raise InputError(
            f"Expected uint8 pixels, got {frame.dtype}: scale to 0..255, then astype('uint8')."
        )


def open_frame(frame: Array, pixel_format: PixelFormat, in_place: bool) -> tuple[Array, Picture]:
    """The array to change, which is `frame` or a copy, and a picture that shares its memory."""
    check_uint8(frame)
    planar = pixel_format in ("nv12", "i420")
    if planar and (frame.ndim != 2 or not frame.size or frame.shape[0] % 3 or frame.shape[1] % 2):
        raise InputError(
            f"An {pixel_format} frame has shape (H * 3 / 2, W) with even H and W; got "
            f"{frame.shape}. For other layouts, pass a YuvPicture to protect_picture."
        )
    if not planar and (frame.shape[2:] != (len(pixel_format),) or not frame.size):
        raise InputError(
            f"A {pixel_format} frame has shape (H, W, {len(pixel_format)}); got {frame.shape}. "
            "Convert it, or set pixel_format to match."
        )
    if not in_place:
        frame = np.array(frame, order="C")
    if not planar:
        return frame, PackedPicture(frame, rgb=pixel_format.startswith("rgb"))
    height, width = frame.shape[0] * 2 // 3, frame.shape[1]
    if pixel_format == "nv12":
        return frame, YuvPicture(frame[:height], frame[height:].reshape(-1, width // 2, 2))
    if not frame.flags.c_contiguous:  # two chroma rows share an array row, so no view exists
        raise InputError(
            "A strided i420 array cannot be changed in place: leave in_place off, or pass its "
            "three planes to protect_picture as a YuvPicture."
        )
    return frame, YuvPicture(frame[:height], *frame[height:].reshape(2, height // 2, width // 2))
