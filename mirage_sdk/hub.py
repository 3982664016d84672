"""Optional downloads from Hugging Face, each pinned to the contents that were tested."""

import hashlib
from pathlib import Path

from mirage_sdk.errors import ModelError

_YUNET = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_SFACE = "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79"
_VGG = "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
_SHA256 = {
    "opencv/face_detection_yunet": _YUNET,
    "opencv/face_recognition_sface": _SFACE,
    "timm/vgg16.tv_in1k": _VGG,
}


def download(repository: str, filename: str) -> Path:
    """The local path of a file from a Hugging Face repository, fetched on first use."""
    try:
        from huggingface_hub import hf_hub_download

        path = Path(hf_hub_download(repository, filename))
    except Exception as error:  # the hub's errors share no base class across its versions
        raise ModelError(
            f"Could not fetch {filename} from {repository} on Hugging Face "
            f"({type(error).__name__}). It needs the `hub` extra and a connection; "
            "or download the file yourself and pass its path."
        ) from error
    if hashlib.sha256(path.read_bytes()).hexdigest() != _SHA256[repository]:
        raise ModelError(
            f"{filename} from {repository} is not the file that this release was made for. "
            f"If you trust it, pass its path: {path}"
        )
    return path
