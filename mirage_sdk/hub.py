"""Optional downloads from Hugging Face."""

from pathlib import Path

from mirage_sdk.errors import ModelError


def download(repository: str, filename: str) -> Path:
    """The local path of a file from a Hugging Face repository, fetched on first use."""
    try:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # the hub's errors share no base class across its versions
        raise ModelError(
            f"Could not fetch {filename} from {repository} on Hugging Face "
            f"({type(error).__name__}). It needs the `hub` extra and a connection; "
            "or download the file yourself and pass its path."
        ) from error
