"""The array interface that a Protector and its streams share, and the stream itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mirage_sdk.arrays import Array
from mirage_sdk.detection.tracker import Tracker
from mirage_sdk.faces import Face, checked_faces
from mirage_sdk.imaging.frames import PixelFormat, open_frame
from mirage_sdk.imaging.pictures import Picture
from mirage_sdk.protection.contract import Changer, Settings
from mirage_sdk.protection.faces import protect_faces


class Result(NamedTuple):
    """A protected frame and the faces that were changed in it."""

    frame: Array
    faces: list[Face]


class FrameProtector(ABC):
    """Frames are uint8 arrays in `pixel_format`: by default HxWx3 BGR."""

    pixel_format: PixelFormat

    def protect(
        self, frame: Array, *, faces: Sequence[Face] | None = None, in_place: bool = False
    ) -> Array:
        """A new frame of the same shape, with every face changed.

        `faces` replaces detection. With `in_place`, `frame` itself is changed and returned.
        """
        return self.process(frame, faces=faces, in_place=in_place).frame

    def process(
        self, frame: Array, *, faces: Sequence[Face] | None = None, in_place: bool = False
    ) -> Result:
        """As `protect`, but returns the faces too, each with the guide's remaining cosine."""
        frame, picture = open_frame(frame, self.pixel_format, in_place)
        return Result(frame, self.protect_picture(picture, faces))

    @abstractmethod
    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        """Change every face of a picture in place, and return the faces."""


class Stream(FrameProtector):
    """Protects the frames of one camera, in order. `Protector.stream` makes one."""

    def __init__(
        self,
        pixel_format: PixelFormat,
        tracker: Tracker,
        changer: Changer,
        settings: Settings,
        renew: Callable[[], "Stream"],
    ) -> None:
        self.pixel_format = pixel_format
        self._tracker, self._changer, self._settings = tracker, changer, settings
        self._memories: dict[int, Any] = {}  # by track
        self._renew = renew

    def __reduce__(self) -> tuple[Callable[[], "Stream"], tuple[()]]:
        """A copy follows no face yet, so its first frame is searched at every turn."""
        return self._renew, ()

    def protect_picture(self, picture: Picture, faces: Sequence[Face] | None = None) -> list[Face]:
        tracks = self._tracker.update(picture, None if faces is None else checked_faces(faces))
        earlier = [self._memories.get(track) for track in tracks]
        changed, memories = protect_faces(
            self._changer, self._settings, picture, list(tracks.values()), earlier
        )
        self._memories = dict(zip(tracks, memories, strict=True))
        return changed
