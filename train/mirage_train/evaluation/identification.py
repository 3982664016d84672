"""How well embeddings identify people."""

from typing import NamedTuple

import numpy as np

from mirage_sdk.arrays import Array

FALSE_ACCEPT_RATE = 0.001


class Scores(NamedTuple):
    """Rank-1 accuracy, and the true-accept rate at the fixed false-accept rate."""

    rank1: float
    tar: float


def similarities(probes: Array, gallery: Array) -> Array:
    """The cosine of every probe with every gallery embedding."""
    probes, gallery = (
        each / np.linalg.norm(each, axis=1, keepdims=True) for each in (probes, gallery)
    )
    cosines: Array = probes @ gallery.T
    return cosines


def impostor_threshold(cosines: Array, owners: Array) -> float:
    """The cosine that the fixed share of impostor pairs exceeds. `owners` index the gallery."""
    impostors = cosines[owners[:, None] != np.arange(cosines.shape[1])]
    return float(np.quantile(impostors, 1 - FALSE_ACCEPT_RATE))


def score(cosines: Array, owners: Array, threshold: float) -> Scores:
    """Scores for a probes x gallery matrix of cosines."""
    genuine = cosines[np.arange(len(owners)), owners]
    return Scores(
        float((cosines.argmax(axis=1) == owners).mean()), float((genuine > threshold).mean())
    )
