"""Contact sheets."""

from collections.abc import Sequence

import cv2
import numpy as np

from mirage_sdk.arrays import Array

_COLUMNS = 8


def contact_sheet(*versions: Sequence[Array], side: int = 224) -> Array:
    """Square BGR pictures in rows of eight, each version of a picture under the one before."""
    blocks = -(-len(versions[0]) // _COLUMNS)
    sheet = np.zeros((blocks, len(versions), side, _COLUMNS, side, 3), np.uint8)
    for row, pictures in enumerate(versions):
        for index, picture in enumerate(pictures):
            tile = cv2.resize(picture, (side, side), interpolation=cv2.INTER_CUBIC)
            sheet[index // _COLUMNS, row, :, index % _COLUMNS] = tile
    return sheet.reshape(-1, _COLUMNS * side, 3)
