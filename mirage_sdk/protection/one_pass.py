"""Models without a guide, whose generator gives a finished offset."""

from collections.abc import Sequence

import numpy as np

from mirage_sdk.backends.contract import Backend
from mirage_sdk.imaging.render import Change
from mirage_sdk.protection.contract import Settings, Subject, Verdict, check_visible


class OnePass:
    """Runs format 1 folders and the `paper` presets."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def protect(self, subjects: Sequence[Subject], settings: Settings) -> list[Verdict]:
        crops = np.stack([each.picture.crop(each.placement) for each in subjects])
        z = np.repeat(settings.z[None], len(crops), axis=0)
        strength = np.full(len(crops), settings.strength, np.float32)
        offsets = self._backend.run("generator", crops, z, strength)
        changes = [Change(offset) for offset in offsets]
        check_visible(min(change.reach() for change in changes))
        for subject, change in zip(subjects, changes, strict=True):
            subject.picture.apply(change, subject.placement)
        return [Verdict()] * len(subjects)
