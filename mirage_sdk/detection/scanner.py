"""The detector's first stage: where in one level of a pyramid there may be a face."""

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import MAX_SCAN_SIDE, Backend
from mirage_sdk.detection import outputs
from mirage_sdk.detection.exposure import shadows_lifted

_TILE_OVERLAP = 96  # the largest face that the scanner sees, and some of its surroundings


def scan(backend: Backend, level: Array, frame_shape: tuple[int, ...], min_logit: float) -> Array:
    """Rows of (x, y, size, roll, logit), in the pixels of the frame that `level` was made from."""
    level, rows = shadows_lifted(level), []
    zoom = np.divide(frame_shape, level.shape)[::-1]
    for top in _tile_starts(level.shape[0]):
        for left in _tile_starts(level.shape[1]):
            tile = level[top : top + MAX_SCAN_SIDE, left : left + MAX_SCAN_SIDE]
            below, beside = (-side % outputs.SCANNER_MULTIPLE for side in tile.shape)
            tile = cv2.copyMakeBorder(tile, 0, below, 0, beside, cv2.BORDER_REPLICATE)
            maps = backend.run("scanner", tile[None, None])[0]
            if maps[0].max() >= min_logit:
                found, logits = outputs.decode_peaks(maps, min_logit)
                centres = (found[:, :2] + (left + 0.5, top + 0.5)) * zoom - 0.5
                rows.append(np.column_stack([centres, found[:, 2] * zoom[0], found[:, 3], logits]))
    return np.concatenate([np.empty((0, 5)), *rows])


def _tile_starts(length: int) -> range:
    return range(0, max(length - _TILE_OVERLAP, 1), MAX_SCAN_SIDE - _TILE_OVERLAP)
