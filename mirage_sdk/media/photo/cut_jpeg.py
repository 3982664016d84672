"""Reads a JPEG whose very end is missing, as some cameras and downloads leave it."""

import io

import numpy as np
from PIL import Image

from mirage_sdk.errors import InputError

_END = b"\xff\xd9"
# Made-up data, with each restart marker in case the decoder waits for one.
_FILLER = b"".join(b"\xa5\x5a" * 512 + bytes([0xFF, 0xD0 + number]) for number in range(8))
_BLOCK = 16  # the side of a JPEG's largest usual block
_SPREAD = 2  # pixels over which a block's colour runs into its neighbours
_MOST_BLOCKS_LOST = 4


def open_cut_jpeg(data: bytes) -> Image.Image:
    """The picture, if no more than a few blocks in its last corner are incomplete.

    The decoder fills in what is missing without a word. So the file is given two different endings,
    and the pixels that then differ are the lost ones.
    """
    data = data.removesuffix(_END[:1])
    mended, other = (Image.open(io.BytesIO(data + end + _END)) for end in (b"", _FILLER))
    lost = np.asarray(mended) != np.asarray(other)
    top, left = (
        max((side - 1) // _BLOCK * _BLOCK - (blocks - 1) * _BLOCK - _SPREAD, 0)
        for side, blocks in ((mended.height, 1), (mended.width, _MOST_BLOCKS_LOST))
    )
    lost[top:, left:] = False
    if lost.any():
        raise InputError("it is truncated, and part of its picture is lost")
    return mended
