"""Views of pixels in their own layout and depth, which faces are read from and changed in."""

import functools
from abc import ABC, abstractmethod
from typing import Literal

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.geometry import cut, on_resized
from mirage_sdk.imaging.render import add_change

ColorMatrix = Literal["bt601", "bt709", "bt2020"]
_RED_AND_BLUE_SHARES = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


class Picture(ABC):
    """Pixels that `Protector.protect_picture` changes in place."""

    plane: Array  # the one at full resolution

    @property
    def shape(self) -> tuple[int, int]:
        """Height and width."""
        return self.plane.shape[0], self.plane.shape[1]

    @abstractmethod
    def grey(self, size: tuple[int, int] | None = None) -> Array:
        """The picture as uint8 grey, which may share its memory; or a rough copy of `size`."""

    @abstractmethod
    def bgr(self) -> Array:
        """The whole picture as uint8 BGR, for other people's detectors."""

    @abstractmethod
    def crop(self, placement: Array) -> Array:
        """The aligned face as uint8 BGR."""

    @abstractmethod
    def add(self, change: Array, placement: Array) -> None:
        """Add a crop's change: float32 BGR, in 8-bit levels."""


class PackedPicture(Picture):
    """HxW grey, or HxWx3 or HxWx4 colour, in uint8 or uint16. A fourth channel is left alone."""

    def __init__(self, pixels: Array, rgb: bool = False) -> None:
        self.plane = pixels
        self._rgb = rgb
        channels = pixels.shape[2] if pixels.ndim == 3 else 1
        self._step, self._from_bgr = _packed_layout(pixels.dtype, channels, rgb)

    def _eight_bit(self, part: Array) -> Array:
        return part if self._step == 1 else cv2.convertScaleAbs(part, alpha=1 / self._step)

    def _to_bgr(self, part: Array) -> Array:
        part = self._eight_bit(part)
        if part.ndim == 2:
            return cv2.cvtColor(part, cv2.COLOR_GRAY2BGR)
        if self._rgb:
            return cv2.cvtColor(part, cv2.COLOR_RGB2BGR)
        return part if part.shape[2] == 3 else cv2.cvtColor(part, cv2.COLOR_BGRA2BGR)

    def grey(self, size: tuple[int, int] | None = None) -> Array:
        plane = cv2.resize(self.plane, size) if size else self.plane
        code = cv2.COLOR_RGB2GRAY if self._rgb else cv2.COLOR_BGR2GRAY
        return self._eight_bit(cv2.cvtColor(plane, code) if plane.ndim == 3 else plane)

    def bgr(self) -> Array:
        return self._to_bgr(self.plane)

    def crop(self, placement: Array) -> Array:
        return self._to_bgr(cut(self.plane, placement))

    def add(self, change: Array, placement: Array) -> None:
        add_change(self.plane, cv2.transform(change, self._from_bgr), placement)


class YuvPicture(Picture):
    """A luma plane with two chroma planes (I420 and its kin) or one HxWx2 plane (NV12).

    Chroma may be subsampled by any factor. Planes are uint8, or uint16 with `bits` low bits used.
    """

    def __init__(
        self,
        luma: Array,
        *chroma: Array,
        bits: int = 8,
        full_range: bool = False,
        matrix: ColorMatrix = "bt709",
    ) -> None:
        dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
        layout = [plane.shape[2:] for plane in (luma, *chroma)]
        if layout not in ([(), (), ()], [(), (2,)]) or any(
            plane.dtype != dtype or plane.ndim < 2 or not plane.size for plane in (luma, *chroma)
        ):
            raise InputError(
                f"{bits}-bit YUV needs {dtype} planes: HxW luma, then U and V or one hxwx2 plane; "
                f"got {[(plane.shape, str(plane.dtype)) for plane in (luma, *chroma)]}."
            )
        self.plane, self._chroma, self._peak = luma, chroma, 2**bits - 1
        self._from_bgr, self._to_bgr_matrix = _yuv_matrices(bits, full_range, matrix)
        # Odd sizes round the chroma's size up.
        self._chroma_zoom = 1 / np.ceil(np.divide(luma.shape, chroma[0].shape[:2]))[::-1]

    def _to_bgr(self, planes: list[Array]) -> Array:
        yuv = cv2.merge(planes).astype(np.float32)
        return cv2.convertScaleAbs(np.maximum(cv2.transform(yuv, self._to_bgr_matrix), 0))

    def grey(self, size: tuple[int, int] | None = None) -> Array:
        plane = cv2.resize(self.plane, size) if size else self.plane
        return plane if self._peak == 255 else cv2.convertScaleAbs(plane, alpha=255 / self._peak)

    def bgr(self) -> Array:
        return self._to_bgr([self.plane, *(cv2.resize(c, self.shape[::-1]) for c in self._chroma)])

    def crop(self, placement: Array) -> Array:
        chroma = (cut(plane, on_resized(placement, self._chroma_zoom)) for plane in self._chroma)
        return self._to_bgr([cut(self.plane, placement), *chroma])

    def add(self, change: Array, placement: Array) -> None:
        y, u, v = cv2.split(cv2.transform(change, self._from_bgr))
        add_change(self.plane, y, placement, self._peak)
        changes = (u, v) if len(self._chroma) == 2 else (cv2.merge([u, v]),)
        for plane, chroma_change in zip(self._chroma, changes, strict=True):
            add_change(plane, chroma_change, on_resized(placement, self._chroma_zoom), self._peak)


@functools.cache
def _packed_layout(dtype: np.dtype[np.uint8], channels: int, rgb: bool) -> tuple[float, Array]:
    """The size of an 8-bit level, and the matrix that takes a BGR change to the channels."""
    step = np.iinfo(dtype).max / 255
    from_bgr = np.eye(4, 3)[[2, 1, 0, 3] if rgb else slice(None)][:channels]
    return step, (np.full((1, 3), 1 / 3) if channels == 1 else from_bgr) * step


@functools.cache
def _yuv_matrices(bits: int, full_range: bool, matrix: ColorMatrix) -> tuple[Array, Array]:
    """From a BGR change to a YUV change, and from YUV pixels to BGR pixels."""
    step = 2 ** (bits - 8)
    red, blue = _RED_AND_BLUE_SHARES[matrix]
    y = np.array([blue, 1 - red - blue, red])
    u, v = ((1, 0, 0) - y) / (2 - 2 * blue), ((0, 0, 1) - y) / (2 - 2 * red)
    spans = np.array([255] * 3 if full_range else [219, 224, 224]) * step / 255
    black = np.array([0 if full_range else 16, 128, 128]) * step
    from_bgr = np.stack([y, u, v]) * spans[:, None]
    inverse = np.linalg.inv(from_bgr)
    return from_bgr, np.column_stack([inverse, -inverse @ black])
