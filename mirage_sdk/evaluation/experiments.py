"""Other things that an adversary might be shown: degraded, restored or differently hidden faces."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import onnxruntime

from mirage_sdk.arrays import Array
from mirage_sdk.backends.self_check import read_portrait
from mirage_sdk.errors import InputError
from mirage_sdk.evaluation import quality
from mirage_sdk.faces import Face
from mirage_sdk.imaging.geometry import CROP_SIZE, align, cut, scale_of
from mirage_sdk.imaging.render import Change, render
from mirage_sdk.protector import Protector

_POSTED_QUALITY = 85


@dataclass(frozen=True)
class Shot:
    """A photo, the face that the adversary is after, and what `protector` made of the photo."""

    clean: Array
    subject: Face
    protector: Protector
    protected: Array

    @property
    def placement(self) -> Array:
        """Of the subject's aligned crop."""
        return align(self.subject.landmarks)

    def psnr(self, photo: Array) -> float:
        """Of another version of the photo, on the aligned crop."""
        return quality.psnr(cut(self.clean, self.placement), cut(photo, self.placement))


Experiment = Callable[[Shot], Array]  # gives the photo that the adversary sees, at its first size


def posted(photo: Array, jpeg_quality: float = _POSTED_QUALITY) -> Array:
    """The photo after a trip through JPEG."""
    encoded = cv2.imencode(".jpg", photo, [cv2.IMWRITE_JPEG_QUALITY, round(jpeg_quality)])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def _while_scaled(photo: Array, scale: float, treat: Callable[[Array], Array]) -> Array:
    size = [max(round(side * scale), 1) for side in photo.shape[1::-1]]
    small = treat(cv2.resize(photo, size, interpolation=cv2.INTER_AREA))
    return cv2.resize(small, photo.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def _blurred(sigma: float, shot: Shot) -> Array:
    return cv2.GaussianBlur(posted(shot.protected), (0, 0), sigma * scale_of(shot.placement))


def _h264(crf: float, shot: Shot) -> Array:
    height, width = shot.protected.shape[:2]
    even: Array = cv2.copyMakeBorder(
        shot.protected, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE
    )
    with av.open(file := io.BytesIO(), "w", "h264") as container:
        stream = container.add_stream("libx264", 25, {"crf": str(crf)})
        stream.codec_context.height, stream.codec_context.width = even.shape[:2]
        container.mux(stream.encode(av.VideoFrame.from_ndarray(even, "bgr24")) + stream.encode())
    with av.open(io.BytesIO(file.getvalue()), "r", "h264") as container:
        return next(container.decode(video=0)).to_ndarray(format="bgr24")[:height, :width]


def _undone(protector: Protector, shot: Shot) -> Array:
    seen = posted(shot.protected)
    return cv2.addWeighted(seen, 2, protector.protect(seen), -1, 0)


def _relit(shot: Shot, factor: float, pivot: float) -> Array:
    """The photo, with its levels spread from `pivot` before it is protected."""
    harsh = cv2.addWeighted(shot.clean, factor, shot.clean, 0, pivot * (1 - factor))
    return posted(shot.protector.protect(harsh))


def _on_face(photo: Array, shot: Shot, treat: Callable[[Array], Array]) -> Array:
    result, crop = photo.copy(), cut(photo, shot.placement).astype(np.float32)
    render(result, Change(treat(crop) - crop), shot.placement, np.eye(3))
    return result


def _open_denoiser(path: str) -> Callable[[Array], Array]:
    try:
        session = onnxruntime.InferenceSession(Path(path).read_bytes())
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise ValueError(error) from error
    return lambda crop: session.run(None, {"bgr": crop[None]})[0][0]


def _pixelated(crop: Array, block: int = 2) -> Array:
    """With blocks of 2 px, this is the Haar transform's LL band alone."""
    small = cv2.resize(crop, None, fx=1 / block, fy=1 / block, interpolation=cv2.INTER_AREA)
    return small.repeat(block, axis=0).repeat(block, axis=1)


def _swap_low_band(crop: Array) -> Array:
    other = cv2.resize(read_portrait()[40:184, 57:201], (CROP_SIZE, CROP_SIZE))
    swapped: Array = crop + _pixelated(other - crop)
    return swapped


def _instead(hide: Callable[[Array], Array], shot: Shot) -> Array:
    """Another way to hide the face, faded in until it has the protected photo's PSNR."""
    hidden = _on_face(shot.clean, shot, hide)
    share = min(10 ** ((shot.psnr(hidden) - shot.psnr(shot.protected)) / 20), 1)
    return posted(cv2.addWeighted(hidden, share, shot.clean, 1 - share, 0))


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) <= 1000:
        raise ValueError("it must be above 0 and at most 1000")
    return number


_PLAIN: dict[str, Experiment] = {
    "undo-right-key": lambda shot: _undone(shot.protector, shot),
    "undo-wrong-key": lambda shot: _undone(shot.protector.with_key("a wrong key"), shot),
    "yunet-landmarks": lambda shot: posted(
        shot.protector.protect(shot.clean, faces=[shot.subject])
    ),
    "low-band": lambda shot: _on_face(shot.clean, shot, _pixelated),
    "blur-instead": lambda shot: _instead(lambda crop: cv2.GaussianBlur(crop, (0, 0), 2), shot),
    "pixelate-instead": lambda shot: _instead(lambda crop: _pixelated(crop, 4), shot),
    "swap-instead": lambda shot: _instead(_swap_low_band, shot),
}
_WITH_VALUE: dict[str, Callable[[Any, Shot], Array]] = {
    "jpeg": lambda level, shot: posted(shot.protected, level),
    "side": lambda side, shot: _while_scaled(shot.protected, side / max(shot.clean.shape), posted),
    "blur": _blurred,
    "h264": _h264,
    "strength": lambda size, shot: posted(shot.protector.with_strength(size).protect(shot.clean)),
    "face": lambda size, shot: _while_scaled(
        shot.clean, size / shot.subject.size, lambda small: posted(shot.protector.protect(small))
    ),
    "contrast": lambda factor, shot: _relit(
        shot, factor, float(cut(shot.clean, shot.placement).mean())
    ),
    "exposure": lambda factor, shot: _relit(shot, factor, 0),
    "clean-face": lambda size, shot: _while_scaled(shot.clean, size / shot.subject.size, posted),
    "denoiser": lambda denoise, shot: _on_face(posted(shot.protected), shot, denoise),
}


def experiment(text: str) -> Experiment:
    """The experiment that `NAME` or `NAME=VALUE` stands for. docs/evaluation.md lists them."""
    name, _, value = text.partition("=")
    if text in _PLAIN:
        return _PLAIN[text]
    if name not in _WITH_VALUE:
        known = ", ".join([*(f"{each}=..." for each in _WITH_VALUE), *_PLAIN])
        raise InputError(f"There is no experiment {text!r}. Choose from: {known}.")
    try:
        parse = _open_denoiser if name == "denoiser" else _positive
        return functools.partial(_WITH_VALUE[name], parse(value))
    except ValueError as error:
        raise InputError(f"The experiment {name} cannot use {value!r}: {error}.") from error
