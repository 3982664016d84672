"""The Protector: frame -> detect -> align -> make the change -> render."""

import copy
import logging
import math
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.choose import BACKEND_NAMES, Engine, open_backend
from mirage_sdk.backends.contract import Backend
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.tracker import Tracker
from mirage_sdk.errors import InputError
from mirage_sdk.faces import Face, FaceDetector, checked_faces
from mirage_sdk.imaging.frames import PixelFormat, check_pixel_format, check_uint8, open_frame
from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_sdk.imaging.pictures import PackedPicture, Picture
from mirage_sdk.keys import pseudo_identity, random_key
from mirage_sdk.protection.contract import Changer, Effort, Settings, Subject
from mirage_sdk.protection.faces import protect_faces
from mirage_sdk.protection.guided import Guided
from mirage_sdk.protection.one_pass import OnePass
from mirage_sdk.stream import FrameProtector, Result, Stream

__all__ = ["Protector", "Result", "Stream"]  # pickles from 0.4.0 look for Result here

_SMALLEST_MIN_FACE = 8
_CROPS_AT_ONCE = 64  # each takes about 1 MB while it is being refined


class Protector(FrameProtector):
    """Changes faces so that recognition models match them less. Thread-safe and picklable.

    Args:
        engine: None for the best backend present, a backend's name, or a model folder's path.
        strength: The size of the change, relative to the one that the docs measure.
        key: Selects the change. By default it is random, and steady for this Protector.
        min_face: The smallest face to look for, in the frame's pixels. Time grows as it shrinks.
        pixel_format: The layout of the frames passed to `protect`.
        detector: Replaces the built-in face detector.
        threads: CPU threads for each call; 0 means one for each core.
        effort: "thorough" searches harder and refines each change for longer than "realtime".
    """

    _effort: Effort = "realtime"  # which pickles from 0.4.0 lack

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
        effort: Effort = "realtime",
    ) -> None:
        self._strength, self._effort = _checked_strength(strength), _checked_effort(effort)
        if detector is not None and not callable(getattr(detector, "detect", None)):
            raise InputError(
                "detector needs a detect(frame, min_face) method, as YuNetDetector has."
            )
        check_pixel_format(pixel_format)
        self.pixel_format = pixel_format
        self._min_face, self._detector = _checked_min_face(min_face), detector
        self._z = pseudo_identity(random_key() if key is None else key)
        named = engine is None or isinstance(engine, Backend) or engine in BACKEND_NAMES
        self._engine = engine if named else Path(engine).absolute()  # type: ignore[arg-type]
        self._threads = threads
        self._open()

    def _open(self) -> None:
        self._backend = backend = open_backend(self._engine, self._threads)
        self._finder = Finder(backend, self._detector)
        self._changer: Changer = Guided(backend) if "step" in backend.networks else OnePass(backend)

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._backend.name

    @property
    def _settings(self) -> Settings:
        return Settings(self._z, self._strength, self._effort)

    @property
    def _thorough(self) -> bool:
        return self._effort == "thorough"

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

    def with_effort(self, effort: Effort) -> "Protector":
        """A Protector with another effort that shares the networks and the key."""
        twin = copy.copy(self)
        twin._effort = _checked_effort(effort)
        return twin

    def stream(self) -> Stream:
        """An object for one camera or clip, which follows faces from frame to frame."""
        tracker = Tracker(self._finder, self._min_face, self._thorough)
        return Stream(self.pixel_format, tracker, self._changer, self._settings, self.stream)

    def find_faces(self, picture: Picture, any_orientation: bool = False) -> list[Face]:
        """The faces of a picture. `any_orientation` also looks sideways and upside down."""
        return self._finder.find(picture, self._min_face, any_orientation, self._thorough)

    def detect(self, frame: Array, min_face: int | None = None) -> list[Face]:
        """The faces of a uint8 frame in `pixel_format`, which is not changed."""
        min_face = self._min_face if min_face is None else _checked_min_face(min_face)
        borrowed = self.pixel_format != "i420"  # which may need a contiguous copy
        picture = open_frame(frame, self.pixel_format, borrowed)[1]
        return self._finder.find(picture, min_face, thorough=self._thorough)

    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        faces = self.find_faces(picture) if faces is None else checked_faces(faces)
        return protect_faces(self._changer, self._settings, picture, faces, [None] * len(faces))[0]

    def protect_crops(self, crops: Array) -> Array:
        """Protect Nx112x112x3 uint8 faces, aligned as for ArcFace, in pixel_format's order.

        Weak faces are logged by their index. `process` gives each face's verdict.
        """
        check_uint8(crops)
        if crops.shape[1:] != (CROP_SIZE, CROP_SIZE, 3):
            raise InputError(
                f"Aligned crops have shape (N, {CROP_SIZE}, {CROP_SIZE}, 3); got {crops.shape}. "
                "Use protect for anything else."
            )
        result, rgb = crops.copy(), self.pixel_format.startswith("rgb")
        subjects = [Subject(PackedPicture(crop, rgb), np.eye(2, 3)) for crop in result]
        weak: list[int] = []
        for start in range(0, len(subjects), _CROPS_AT_ONCE):
            part = self._changer.protect(subjects[start : start + _CROPS_AT_ONCE], self._settings)
            weak += [index for index, verdict in enumerate(part, start) if verdict.weak]
        if weak:
            logging.getLogger("mirage_sdk").warning("Only weakly protected: crops %s.", weak)
        return result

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
        opened = "_backend", "_finder", "_changer"
        return {name: value for name, value in self.__dict__.items() if name not in opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._open()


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


def _checked_effort(effort: Effort) -> Effort:
    if effort not in (known := get_args(Effort)):
        raise InputError(f"effort must be one of {', '.join(known)}; got {effort!r}.")
    return effort
