"""A face's change while it is being made, and the step that refines it."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import AIM_SIZE, Backend, Controls
from mirage_sdk.imaging.geometry import CROP_SIZE, scale_of
from mirage_sdk.imaging.render import Change, prefilter_sigma
from mirage_sdk.protection.contract import Subject

_INNER_FACE = np.s_[40:100, 30:82]  # eyes to mouth, without hair or ground
_WELL_LIT = 70  # an adversary would brighten a darker face, so the guide is shown it brightened
_MOST_BRIGHTENING = 16  # beyond it there is only noise to see
_RESAMPLING_BLUR = 0.2  # frame pixels, from the frame's grid and back
# By the frame's pixels for each of the crop's. A small face loses the fine part of a change and
# shows little of the rest, while a large portrait shows everything.
_SCALES, _ROOM = (0.2, 0.3, 0.45, 0.7, 1.5, 3.0), (1.9, 1.6, 1.3, 1.1, 1.0, 0.95)
# The guide flatters itself, so no face gets much less; and much more is a caricature.
_LEAST_AMOUNT, _MOST_AMOUNT = 0.75, 1.25
# A cosine falls by about this much for each unit of amount.
_COSINE_PER_AMOUNT = 1.0
# Two protected photos match each other less as this grows, and a clean photo more.
_DECOY_PULL = 1.25
# How far each step's view is out of line, about as far as two detectors disagree.
_SHIFT, _ZOOM, _BLUR = 0.9, 0.02, (0.4, 0.65)
_VIEWS = np.random.RandomState(0).uniform(-1, 1, (64, 4))  # RandomState's numbers never change


class Sight:
    """A subject as the guide is shown it."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.scale = subject, scale_of(subject.placement)
        crop = subject.picture.crop(subject.placement)
        level = max(float(crop[_INNER_FACE].mean()), 1)
        self.brightening = min(max(_WELL_LIT / level, 1), _MOST_BRIGHTENING)
        self.crop = cv2.convertScaleAbs(crop, alpha=self.brightening)

    def again(self) -> Array:
        """The crop as the picture is now."""
        crop = self.subject.picture.crop(self.subject.placement)
        return cv2.convertScaleAbs(crop, alpha=self.brightening)

    @property
    def room(self) -> float:
        """How large a change this face needs and can hide, relative to a usual face."""
        rounding = math.sqrt(max(self.brightening / 3, 1))  # a dark face has few levels to move by
        return float(np.interp(self.scale, _SCALES, _ROOM)) * rounding

    @property
    def softening(self) -> float:
        """The blur of rendering into the frame and cutting the crop again, in the crop's pixels."""
        return math.hypot(prefilter_sigma(self.scale), _RESAMPLING_BLUR / self.scale)


@dataclass
class Draft:
    """One face's change. A stream keeps it from frame to frame."""

    state: Array  # 6x112x112: the maps, and their momentum
    identity: Array  # the guide's embedding of the unchanged face
    change: Change | None = None  # at an amount of 1
    amount: float = 1.0  # relative to the face's room
    steps: int = 0
    frames_unrefined: int = 0

    @classmethod
    def from_estimate(cls, maps: Array, identity: Array) -> "Draft":
        """Start from the generator's 3x112x112 maps."""
        return cls(np.concatenate([maps, np.zeros_like(maps)]), identity)

    def steer(self, excess: float) -> bool:
        """Resize the change to take `excess` off the cosine. Returns whether there was room."""
        before = self.amount
        self.amount = min(max(before + excess / _COSINE_PER_AMOUNT, _LEAST_AMOUNT), _MOST_AMOUNT)
        return self.amount != before

    def sized(self, sight: Sight, strength: float) -> Change:
        """The change to render."""
        assert self.change is not None and self.change.motion is not None
        size = self.amount * sight.room * strength
        return Change(self.change.offset * (size / sight.brightening), self.change.motion * size)


def step(
    backend: Backend, drafts: Sequence[Draft], sights: Sequence[Sight], z: Array, rate: float
) -> Array:
    """Move each draft away from its identity and toward a decoy. Returns the cosines before it."""
    identities = np.stack([draft.identity for draft in drafts])
    controls = [_controls(*pair, rate) for pair in zip(drafts, sights, strict=True)]
    # The step's penalty grows faster with the amount, and alone would take back any added room.
    urgency = np.array([[each.amount] for each in controls], np.float32)
    output = backend.run(
        "step",
        np.stack([sight.crop for sight in sights]),
        np.stack([draft.state for draft in drafts]),
        (identities - _DECOY_PULL * _decoys(identities, z)) * urgency,
        np.array([astuple(each) for each in controls], np.float32),
    )
    for draft, row in zip(drafts, output, strict=True):
        state, motion, offset = np.split(row[:-AIM_SIZE].reshape(-1, CROP_SIZE, CROP_SIZE), (6, 9))
        draft.state, draft.steps, draft.frames_unrefined = state.copy(), draft.steps + 1, 0
        draft.change = Change(cv2.merge(list(offset)), cv2.merge(list(motion)))
    cosines: Array = (output[:, -AIM_SIZE:] * identities).sum(axis=1)
    return cosines


def _decoys(identities: Array, z: Array) -> Array:
    """Made-up identities, at right angles to the real ones, that differ for each face and key.

    One decoy for all of a key's faces would shift them alike, and leave their ranking as it was.
    """
    flipped = identities * np.resize(z, AIM_SIZE)
    decoys: Array = flipped - identities * (flipped * identities).sum(axis=1, keepdims=True)
    return decoys


def _controls(draft: Draft, sight: Sight, rate: float) -> Controls[float]:
    zoom, right, down, blur = _VIEWS[draft.steps % len(_VIEWS)].tolist()
    return Controls(
        amount=draft.amount * sight.room,
        rate=rate,
        softening=sight.softening,
        # A change that works on the mirror image too carries over to other recognizers far better.
        zoom=(1 + _ZOOM * zoom) * (-1 if draft.steps % 2 else 1),
        right=_SHIFT * right,
        down=_SHIFT * down,
        blur=_BLUR[0] + (_BLUR[1] - _BLUR[0]) * (blur + 1) / 2,
    )
