"""What the detector's two networks output. Training encodes, the runtime decodes.

Both pass around *candidates*: rows of (x, y, size, roll), a face's centre, longer side and tilt.
"""

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.imaging.geometry import scale_of, square_placement, transform

SCANNER_STRIDE = 8
SCANNER_MULTIPLE = 16  # of its input's width and height
SCANNER_CHANNELS = 5  # logit, x and y in cells, log size, roll
_TYPICAL_SIZE = 24

LOCATOR_SIZE = 48
LOCATOR_OUTPUTS = 15  # logit, log width and height, centre, five landmarks
_CONTEXT = 1.35  # the locator's crop, in face sizes
_MIDDLE = (LOCATOR_SIZE - 1) / 2
_UNIT = LOCATOR_SIZE / 4


def encode_cell(candidate: Array, column: int, row: int) -> Array:
    """The scanner's channels after the logit, for a cell that sees `candidate`."""
    x, y = (candidate[:2] + 0.5) / SCANNER_STRIDE - 0.5
    return np.array([x - column, y - row, np.log(candidate[2] / _TYPICAL_SIZE), candidate[3]])


def decode_peaks(maps: Array, min_logit: float) -> tuple[Array, Array]:
    """Candidates and their logits, at the local maxima of one 5xHxW scanner output."""
    logits = maps[0]
    floor = np.maximum(cv2.dilate(logits, np.ones((3, 3), np.uint8)), min_logit)
    rows, columns = np.nonzero(logits >= floor)
    logit, x, y, log_size, roll = maps[:, rows, columns]
    centres = (np.stack([x + columns, y + rows], axis=1) + 0.5) * SCANNER_STRIDE - 0.5
    return np.column_stack([centres, np.exp(log_size.clip(-2, 2)) * _TYPICAL_SIZE, roll]), logit


def candidate_boxes(candidates: Array) -> Array:
    """The square (x1, y1, x2, y2) of each candidate."""
    centres, half = candidates[:, :2], candidates[:, 2:3] / 2
    return np.hstack([centres - half, centres + half])


def locator_placement(candidate: Array) -> Array:
    """Where the locator looks at a candidate."""
    x, y, size, roll = candidate.tolist()
    return square_placement(x, y, size * _CONTEXT, roll, LOCATOR_SIZE)


def encode_face(box: Array, landmarks: Array, placement: Array) -> Array:
    """The locator's outputs after the logit, for a face seen through `placement`."""
    points = np.vstack([(box[:2] + box[2:]) / 2, landmarks])
    points = (transform(points, cv2.invertAffineTransform(placement)) - _MIDDLE) / _UNIT
    extent = (box[2:] - box[:2]) / scale_of(placement) * _CONTEXT / LOCATOR_SIZE
    return np.concatenate([np.log(extent) * 2, points.ravel()])


def decode_face(outputs: Array, placement: Array) -> tuple[Array, Array]:
    """The box and landmarks, in the frame, from the locator's outputs after the logit."""
    points = transform(outputs[2:].reshape(6, 2) * _UNIT + _MIDDLE, placement)
    half = np.exp(outputs[:2] / 2) * (scale_of(placement) * LOCATOR_SIZE / _CONTEXT / 2)
    return np.concatenate([points[0] - half, points[0] + half]), points[1:]
