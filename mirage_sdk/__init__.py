"""Changes faces so that people still recognise them and face-recognition models do so less."""

from typing import TYPE_CHECKING

from mirage_sdk.backends.tensorrt.engines import build_engine
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.errors import BackendError, InputError, MirageError, ModelError
from mirage_sdk.faces import Face, FaceDetector
from mirage_sdk.imaging.pictures import PackedPicture, Picture, YuvPicture
from mirage_sdk.media.outcome import Outcome
from mirage_sdk.protector import Protector
from mirage_sdk.stream import Result, Stream

if TYPE_CHECKING:
    from mirage_sdk.media.batch import protect_file

__all__ = [
    "BackendError",
    "Face",
    "FaceDetector",
    "InputError",
    "MirageError",
    "ModelError",
    "Outcome",
    "PackedPicture",
    "Picture",
    "Protector",
    "Result",
    "Stream",
    "YuNetDetector",
    "YuvPicture",
    "build_engine",
    "protect_file",
]


def __getattr__(name: str) -> object:
    # It loads the codecs, which are slow to import and which a camera loop never needs.
    if name == "protect_file":
        from mirage_sdk.media.batch import protect_file

        return protect_file
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
