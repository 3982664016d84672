"""The Protector: frame -> detect -> align -> generate -> paste."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import BACKEND_NAMES, Engine, open_backend
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.tracker import Tracker
from mirage_sdk.errors import InputError, ModelError
from mirage_sdk.faces import Face, FaceDetector, checked_faces
from mirage_sdk.imaging.frames import PixelFormat, check_pixel_format, check_uint8, open_frame
from mirage_sdk.imaging.geometry import CROP_SIZE, align, scale_of
from mirage_sdk.imaging.pictures import PackedPicture, Picture
from mirage_sdk.imaging.render import Change
from mirage_sdk.keys import pseudo_identity, random_key

_SMALLEST_MIN_FACE = 8


class Result(NamedTuple):
    """A protected frame and the faces that were changed in it."""

    frame: Array
    faces: list[Face]


class _FrameProtector(ABC):
    """The array interface that a Protector and its streams share."""

    pixel_format: PixelFormat

    def protect(
        self, frame: Array, *, faces: Sequence[Face] | None = None, in_place: bool = False
    ) -> Array:
        """A new frame with every face changed. By default frames are HxWx3 uint8 BGR.

        `faces` replaces detection. With `in_place`, `frame` itself is changed and returned.
        """
        return self.process(frame, faces=faces, in_place=in_place).frame

    def process(
        self, frame: Array, *, faces: Sequence[Face] | None = None, in_place: bool = False
    ) -> Result:
        """As `protect`, but returns the faces too."""
        frame, picture = open_frame(frame, self.pixel_format, in_place)
        return Result(frame, self.protect_picture(picture, faces))

    @abstractmethod
    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        """Change every face of a picture in place, and return the faces."""


class Protector(_FrameProtector):
    """Changes faces so that recognition models match them less. Thread-safe and picklable.

    Args:
        engine: None for the best backend present, a backend's name, or a model folder's path.
        strength: The size of the change, relative to the one that the docs measure.
        key: Selects the change. By default it is random, and steady for this Protector.
        min_face: The smallest face to look for, in the frame's pixels. Time grows as it shrinks.
        pixel_format: The layout of the frames passed to `protect`.
        detector: Replaces the built-in face detector.
        threads: CPU threads for each call; 0 means one for each core.
    """

    _backend: Backend
    _detector: FaceDetector | None
    _engine: Engine
    _min_face: int
    _strength: float
    _threads: int
    _z: Array

    def __init__(
        self,
        engine: Engine = None,
        *,
        strength: float = 1.0,
        key: str | None = None,
        min_face: int = 32,
        pixel_format: PixelFormat = "bgr",
        detector: FaceDetector | None = None,
        threads: int = 0,
        effort: str = "realtime",
    ) -> None:
        self._strength = _checked_strength(strength)
        if detector is not None and not callable(getattr(detector, "detect", None)):
            raise InputError(
                "detector needs a detect(frame, min_face) method, as YuNetDetector has."
            )
        check_pixel_format(pixel_format)
        self.pixel_format = pixel_format
        self._min_face, self._detector = _checked_min_face(min_face), detector
        self._effort = effort
        self._z = pseudo_identity(random_key() if key is None else key)
        named = engine is None or engine in BACKEND_NAMES
        self._engine, self._threads = engine if named else Path(engine or "").absolute(), threads
        self._backend = open_backend(self._engine, threads)
        self._finder = Finder(self._backend, self._detector)

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend.name

    def with_key(self, key: str | None = None) -> "Protector":
        """A Protector with another key, by default a random one, that shares the networks."""
        twin = copy.copy(self)
        twin._z = pseudo_identity(random_key() if key is None else key)
        return twin

    def with_strength(self, strength: float) -> "Protector":
        """A Protector with another strength that shares the networks and the key."""
        twin = copy.copy(self)
        twin._strength = _checked_strength(strength)
        return twin

    def with_effort(self, effort: str) -> "Protector":
        """A Protector with another effort that shares the networks and the key."""
        twin = copy.copy(self)
        twin._effort = effort
        return twin

    def stream(self) -> "Stream":
        """An object for one camera or clip, which follows faces from frame to frame."""
        return Stream(self)

    def find_faces(self, picture: Picture, any_orientation: bool = False) -> list[Face]:
        """The faces of a picture. `any_orientation` also looks sideways and upside down."""
        thorough = self._effort == "thorough"
        return self._finder.find(picture, self._min_face, any_orientation, thorough)

    def detect(self, frame: Array, min_face: int | None = None) -> list[Face]:
        """The faces of a frame, which is not changed."""
        min_face = self._min_face if min_face is None else _checked_min_face(min_face)
        borrowed = self.pixel_format != "i420"  # which may need a contiguous copy
        picture = open_frame(frame, self.pixel_format, borrowed)[1]
        return self._finder.find(picture, min_face, thorough=self._effort == "thorough")

    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        faces = self.find_faces(picture) if faces is None else checked_faces(faces)
        placements = [_placement(face, picture) for face in faces]
        if faces:
            # Every change is made and checked first, so a failure leaves the picture as it was.
            changes = self._changes(np.stack([picture.crop(each) for each in placements]))
            for change, placement in zip(changes, placements, strict=True):
                picture.apply(Change(change), placement)
        return faces

    def protect_crops(self, crops: Array) -> Array:
        """Protect Nx112x112x3 uint8 faces, aligned as for ArcFace, in pixel_format's order."""
        check_uint8(crops)
        if crops.shape[1:] != (CROP_SIZE, CROP_SIZE, 3):
            raise InputError(
                f"Aligned crops have shape (N, {CROP_SIZE}, {CROP_SIZE}, 3); got {crops.shape}. "
                "Use protect for anything else."
            )
        result, same = crops.copy(), np.eye(2, 3)
        pictures = [PackedPicture(crop, self.pixel_format.startswith("rgb")) for crop in result]
        if pictures:
            changes = self._changes(np.stack([picture.bgr() for picture in pictures]))
            for picture, change in zip(pictures, changes, strict=True):
                picture.apply(Change(change), same)
        return result

    def _changes(self, crops: Array) -> Array:
        z = np.repeat(self._z[None], len(crops), axis=0)
        strength = np.full(len(crops), self._strength, np.float32)
        changes = self._backend.run("generator", crops, z, strength)
        if any(max(change.max(), -change.min()) < 1 for change in changes):
            raise ModelError(
                "The change is under one grey level, so the face would stay as it is. "
                "Raise strength, or use another model."
            )
        return changes

    def close(self) -> None:
        """Release the networks, which streams and copies share."""
        self._backend.close()

    def __enter__(self) -> "Protector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> "Protector":
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if name not in ("_backend", "_finder")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._backend = open_backend(self._engine, self._threads)
        self._finder = Finder(self._backend, self._detector)


class Stream(_FrameProtector):
    """Protects the frames of one camera, in order. Use one for each camera."""

    def __init__(self, protector: Protector) -> None:
        self.pixel_format = protector.pixel_format
        self._protector = protector
        self._tracker = Tracker(
            protector._finder, protector._min_face, protector._effort == "thorough"
        )

    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        followed = self._tracker.update(picture, None if faces is None else checked_faces(faces))
        return self._protector.protect_picture(picture, list(followed.values()))


def _checked_min_face(min_face: int) -> int:
    if not isinstance(min_face, Integral) or int(min_face) < _SMALLEST_MIN_FACE:
        raise InputError(
            f"min_face must be a whole number of pixels, {_SMALLEST_MIN_FACE} or more; "
            f"got {min_face!r}."
        )
    return int(min_face)


def _checked_strength(strength: float) -> float:
    if not isinstance(strength, Real) or not 0 < float(strength) < math.inf:
        raise InputError(f"strength must be a number above 0 (1 is usual); got {strength!r}.")
    return float(strength)


def _placement(face: Face, picture: Picture) -> Array:
    with np.errstate(all="ignore"):
        placement = align(face.landmarks)
    side = scale_of(placement) * CROP_SIZE
    middle = face.landmarks.mean(axis=0)
    near = (middle > -side / 2).all() and (middle < np.add(picture.shape[::-1], side / 2)).all()
    if not (2 <= side < math.inf and near):
        raise InputError(
            f"Landmarks {face.landmarks.round(1).tolist()} describe no face in a "
            f"{picture.shape[1]}x{picture.shape[0]} frame. Give them in the frame's pixels."
        )
    return placement
