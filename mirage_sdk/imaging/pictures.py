"""Views of pixels in their own layout and depth, which faces are read from and changed in."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import InputError
from mirage_sdk.imaging.geometry import cut, on_resized
from mirage_sdk.imaging.render import Change, area_under, render

_MOST_STRETCH = 16
_TO_GREY = np.full((1, 3), 1 / 3)
ColorMatrix = Literal["bt601", "bt709", "bt2020"]
_RED_AND_BLUE_SHARES = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "bt2020": (0.2627, 0.0593),
}


class _Plane(NamedTuple):
    pixels: Array
    zoom: Array  # its size (x, y) over the picture's
    from_bgr: Array
    black: Array | float


class Picture(ABC):
    """Pixels that `Protector.protect_picture` changes in place.

    `pixel_aspect` is a stored pixel's width over its height. If it is not 1, the picture presents
    itself stretched along one axis, as a player shows it, and its faces are in those pixels.
    """

    _planes: list[_Plane]
    _peak: int

    def __init__(self, plane: Array, pixel_aspect: float) -> None:
        if not 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
            raise InputError(
                f"pixel_aspect must be from 1/{_MOST_STRETCH} to {_MOST_STRETCH}; "
                f"got {pixel_aspect!r}."
            )
        self.plane = plane  # the one at full resolution
        height, width = plane.shape[:2]
        self.shape = round(height / min(pixel_aspect, 1)), round(width * max(pixel_aspect, 1))
        self._zoom = np.divide((width, height), self.shape[::-1])

    def _shown(self, plane: Array, size: tuple[int, int] | None = None) -> Array:
        size = size or self.shape[::-1]
        return plane if plane.shape[1::-1] == size else cv2.resize(plane, size)

    @abstractmethod
    def grey(self, size: tuple[int, int] | None = None) -> Array:
        """The picture as HxW uint8, which may share its memory; or a rough copy of `size`."""

    @abstractmethod
    def bgr(self) -> Array:
        """The whole picture as HxWx3 uint8 BGR, for other people's detectors."""

    @abstractmethod
    def crop(self, placement: Array) -> Array:
        """The aligned face as 112x112x3 uint8 BGR."""

    def apply(self, change: Change, placement: Array) -> Callable[[], None]:
        """Render the change that was made for `crop(placement)`. The result undoes it."""
        placements = [on_resized(placement, plane.zoom) for plane in self._planes]
        areas = [
            area_under(p.pixels, there) for p, there in zip(self._planes, placements, strict=True)
        ]
        originals = [
            render(plane.pixels, change, there, plane.from_bgr, plane.black, self._peak)
            for plane, there in zip(self._planes, placements, strict=True)
        ]

        def undo() -> None:
            for area, original in zip(areas, originals, strict=True):
                area[:] = original

        return undo


class PackedPicture(Picture):
    """HxW grey, or HxWx3 or HxWx4 colour, in uint8 or uint16. A fourth channel is left alone."""

    def __init__(self, pixels: Array, rgb: bool = False, *, pixel_aspect: float = 1.0) -> None:
        layouts = (), (1,), (3,), (4,)
        known = pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2:] in layouts
        if not known or pixels.ndim < 2 or not pixels.size:
            raise InputError(
                "A packed picture is HxW, HxWx3 or HxWx4, in uint8 or uint16; "
                f"got {pixels.shape} {pixels.dtype}."
            )
        super().__init__(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels, pixel_aspect)
        self._rgb = rgb
        colours = self.plane[..., :3] if self.plane.ndim == 3 else self.plane
        self._peak = self._white = 255
        if pixels.dtype == np.uint16:
            # Cameras often put 10 to 14 bits in the low end of 16, and a hot pixel is no guide.
            without_specks = cv2.erode(colours, np.ones((3, 3), np.uint8))
            self._peak, self._white = (
                2 ** max(int(each.max()).bit_length(), 8) - 1 for each in (colours, without_specks)
            )
        from_bgr = np.eye(3)[:: -1 if rgb else 1] if colours.ndim == 3 else _TO_GREY
        self._planes = [_Plane(colours, self._zoom, from_bgr * self._white / 255, 0)]

    def _eight_bit(self, part: Array) -> Array:
        return (
            part if part.dtype == np.uint8 else cv2.convertScaleAbs(part, alpha=255 / self._white)
        )

    def _to_bgr(self, part: Array) -> Array:
        part = self._eight_bit(part)
        if part.ndim == 2:
            return cv2.cvtColor(part, cv2.COLOR_GRAY2BGR)
        if self._rgb:
            return cv2.cvtColor(part, cv2.COLOR_RGB2BGR)
        return part if part.shape[2] == 3 else cv2.cvtColor(part, cv2.COLOR_BGRA2BGR)

    def grey(self, size: tuple[int, int] | None = None) -> Array:
        plane = self._shown(self.plane, size)
        code = cv2.COLOR_RGB2GRAY if self._rgb else cv2.COLOR_BGR2GRAY
        return self._eight_bit(cv2.cvtColor(plane, code) if plane.ndim == 3 else plane)

    def bgr(self) -> Array:
        return self._to_bgr(self._shown(self.plane))

    def crop(self, placement: Array) -> Array:
        return self._to_bgr(cut(self.plane, on_resized(placement, self._zoom)))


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
        pixel_aspect: float = 1.0,
    ) -> None:
        if matrix not in _RED_AND_BLUE_SHARES or bits not in range(8, 17):
            raise InputError(
                f"YUV needs 8 to 16 bits and a matrix among {', '.join(_RED_AND_BLUE_SHARES)}; "
                f"got {bits!r} and {matrix!r}."
            )
        dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
        layout = [plane.shape[2:] for plane in (luma, *chroma)]
        if layout not in ([(), (), ()], [(), (2,)]) or any(
            plane.dtype != dtype or plane.ndim < 2 or not plane.size for plane in (luma, *chroma)
        ):
            raise InputError(
                f"{bits}-bit YUV needs {dtype} planes: HxW luma, then U and V or one hxwx2 plane; "
                f"got {[(plane.shape, str(plane.dtype)) for plane in (luma, *chroma)]}."
            )
        if bits > 8 and luma[::8, ::8].max() >= 2**bits:
            raise InputError(
                f"The luma has values above {bits} bits. For P010 and its kin, which fill the "
                "high bits, pass bits=16."
            )
        super().__init__(luma, pixel_aspect)
        self._chroma, self._peak = chroma, 2**bits - 1
        from_bgr, self._to_bgr_matrix, black = _yuv_matrices(bits, full_range, matrix)
        # Odd sizes round the chroma's size up.
        self._chroma_zoom = self._zoom / np.ceil(np.divide(luma.shape, chroma[0].shape[:2]))[::-1]
        channels = [[0], [1], [2]] if len(chroma) == 2 else [[0], [1, 2]]
        self._planes = [
            _Plane(plane, self._chroma_zoom if held[0] else self._zoom, from_bgr[held], black[held])
            for plane, held in zip((luma, *chroma), channels, strict=True)
        ]

    def _to_bgr(self, planes: list[Array]) -> Array:
        yuv = cv2.merge(planes).astype(np.float32)
        return cv2.convertScaleAbs(np.maximum(cv2.transform(yuv, self._to_bgr_matrix), 0))

    def grey(self, size: tuple[int, int] | None = None) -> Array:
        plane = self._shown(self.plane, size)
        return plane if self._peak == 255 else cv2.convertScaleAbs(plane, alpha=255 / self._peak)

    def bgr(self) -> Array:
        return self._to_bgr([self._shown(plane) for plane in (self.plane, *self._chroma)])

    def crop(self, placement: Array) -> Array:
        chroma = (cut(plane, on_resized(placement, self._chroma_zoom)) for plane in self._chroma)
        return self._to_bgr([cut(self.plane, on_resized(placement, self._zoom)), *chroma])


@functools.cache
def _yuv_matrices(bits: int, full_range: bool, matrix: ColorMatrix) -> tuple[Array, Array, Array]:
    """From a BGR change to a YUV change; from YUV pixels to BGR pixels; and black, in YUV."""
    step = 2 ** (bits - 8)
    red, blue = _RED_AND_BLUE_SHARES[matrix]
    y = np.array([blue, 1 - red - blue, red])
    u, v = ((1, 0, 0) - y) / (2 - 2 * blue), ((0, 0, 1) - y) / (2 - 2 * red)
    spans = np.array([255] * 3 if full_range else [219, 224, 224]) * step / 255
    black = np.array([0 if full_range else 16, 128, 128]) * step
    from_bgr = np.stack([y, u, v]) * spans[:, None]
    inverse = np.linalg.inv(from_bgr)
    return from_bgr, np.column_stack([inverse, -inverse @ black]), black
