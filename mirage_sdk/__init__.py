"""Changes faces so that people still recognise them and face-recognition models do so less."""

from mirage_sdk.backends.tensorrt.engines import build_engine
from mirage_sdk.detection.yunet import YuNetDetector
from mirage_sdk.errors import BackendError, InputError, MirageError, ModelError
from mirage_sdk.faces import Face, FaceDetector
from mirage_sdk.imaging.pictures import PackedPicture, YuvPicture
from mirage_sdk.protector import Protector, Result, Stream

__all__ = [
    "BackendError",
    "Face",
    "FaceDetector",
    "InputError",
    "MirageError",
    "ModelError",
    "PackedPicture",
    "Protector",
    "Result",
    "Stream",
    "YuNetDetector",
    "YuvPicture",
    "build_engine",
]
