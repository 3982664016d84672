"""How well one judge's embeddings identify people."""

from typing import Any

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.evaluation.recognizer import similarities

FALSE_ACCEPT_RATE = 0.001
COSINE_BINS = np.linspace(-1, 1, 101)
CLEAN = 0


class Lineup:
    """`embeddings` is versions x photos x features, with the CLEAN version first.

    `owners` numbers each photo's person. A person's first photo is the gallery's.
    """

    def __init__(self, embeddings: Array, owners: Array) -> None:
        in_gallery = np.diff(owners, prepend=-1) > 0
        self._gallery, self._probes = embeddings[:, in_gallery], embeddings[:, ~in_gallery]
        self._is_probe = ~in_gallery
        self._owners = owners[~in_gallery]
        self._genuine = self._owners[:, None] == np.arange(in_gallery.sum())
        impostors = self._cosines(CLEAN, CLEAN)[~self._genuine]
        self.threshold = float(np.quantile(impostors, 1 - FALSE_ACCEPT_RATE))

    def _cosines(self, probes: int, gallery: int) -> Array:
        return similarities(self._probes[probes], self._gallery[gallery])

    def worst(self, pairs: list[tuple[int, int]]) -> dict[str, float]:
        """The highest rank-1 accuracy and true-accept rate over (probe, gallery) versions."""
        tables = [self._cosines(*pair) for pair in pairs]
        return {
            "rank1": max(float(np.mean(each.argmax(axis=1) == self._owners)) for each in tables),
            "tar": max(float(np.mean(each[self._genuine] > self.threshold)) for each in tables),
        }

    def rank1_among(self, version: int, photos: Array) -> float | None:
        """Reactive rank-1 accuracy over the probes among some photos, given as a boolean mask."""
        right = self._cosines(version, CLEAN).argmax(axis=1) == self._owners
        chosen = right[photos[self._is_probe]]
        return float(chosen.mean()) if len(chosen) else None

    def share(self, *versions: int) -> float | None:
        """What is left of the clean rank-1 accuracy, with either side in one of the versions."""
        pairs = [pair for each in versions for pair in ((each, CLEAN), (CLEAN, each))]
        clean = self.worst([(CLEAN, CLEAN)])["rank1"]
        return self.worst(pairs)["rank1"] / clean if clean else None

    def histograms(self, version: int) -> dict[str, Any]:
        """The share of pairs in each of the COSINE_BINS."""
        clean = self._cosines(CLEAN, CLEAN)
        groups = {
            "same person": clean[self._genuine],
            "same person, protected": self._cosines(version, CLEAN)[self._genuine],
            "different people": clean[~self._genuine],
        }
        return {
            name: (np.histogram(each.clip(-1, 1), COSINE_BINS)[0] / len(each)).round(5).tolist()
            for name, each in groups.items()
        }
