"""The closed loop: estimate each face's change, refine it, and judge the face as it comes out."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import Backend
from mirage_sdk.protection.contract import Effort, Settings, Subject, Verdict, check_visible
from mirage_sdk.protection.drafts import Draft, Sight, step

WEAK_COSINE = 0.15  # docs/weights.md shows how often a judge still matches above and below it
_OTHER_PERSON_COSINE = 0.2  # below it, a track has passed to someone else
_IDENTITY_MEMORY = 0.8  # an adversary averages a clip, so a stream flees the average too
_FOLLOWING_RATE = 0.15  # faster would flicker
_SLIPPED = 0.15  # above the goal: more than the noise between one view and the next
# The share of a cosine's error that one step corrects: each step's view makes it noisy.
_STEERING, _FOLLOWING_STEERING = 0.3, 0.1


@dataclass(frozen=True)
class Schedule:
    """How much work an effort spends, and the guide's cosine at which a face has had enough."""

    rates: tuple[float, ...]  # one for each step of a new face
    goal: float
    following_steps: int  # in each frame, shared among the faces that a stream already knows
    catch_up_steps: int  # further ones for a known face whose change has stopped fitting it
    corrections: int  # how often a face that comes out too close is rendered again, larger


# Five steps are the fewest that protect as well as a generator with a louder change does, and
# past sixteen little is gained. Rates fall, so that the last views do not have the last word.
SCHEDULES: dict[Effort, Schedule] = {
    "realtime": Schedule(
        (0.6, 0.55, 0.45, 0.35, 0.25),
        goal=-0.04,
        following_steps=2,
        catch_up_steps=0,
        corrections=1,
    ),
    "thorough": Schedule(
        tuple(np.linspace(0.6, 0.12, 16).tolist()),
        goal=-0.1,
        following_steps=16,
        catch_up_steps=4,
        corrections=1,
    ),
}


class Guided:
    """Runs models that have a guide."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def protect(self, subjects: Sequence[Subject], settings: Settings) -> list[Verdict]:
        sights = [Sight(each) for each in subjects]
        originals = self._embed([sight.crop for sight in sights])
        drafts = {
            index: subject.memory
            for index, subject in enumerate(subjects)
            if subject.memory and subject.memory.identity @ originals[index] > _OTHER_PERSON_COSINE
        }
        self._follow(drafts, sights, originals, settings)
        if new := [index for index in range(len(subjects)) if index not in drafts]:
            begun = self._begin([sights[index] for index in new], originals[new], settings)
            drafts.update(zip(new, begun, strict=True))
        ordered = [drafts[index] for index in range(len(subjects))]
        cosines = self._render(ordered, sights, originals, settings)
        return [
            Verdict(cosine, cosine > WEAK_COSINE, draft)
            for cosine, draft in zip(cosines.clip(-1, 1).tolist(), ordered, strict=True)
        ]

    def _embed(self, crops: Sequence[Array]) -> Array:
        return self._backend.run("guide", np.stack(crops))

    def _begin(self, sights: Sequence[Sight], originals: Array, settings: Settings) -> list[Draft]:
        schedule, crops = SCHEDULES[settings.effort], [sight.crop for sight in sights]
        identities = _unit(originals + self._embed([crop[:, ::-1] for crop in crops]))
        z = np.repeat(settings.z[None], len(crops), axis=0)
        estimates = self._backend.run("field_generator", np.stack(crops), z)
        drafts = [Draft.from_estimate(*pair) for pair in zip(estimates, identities, strict=True)]
        for index, rate in enumerate(schedule.rates):
            cosines = step(self._backend, drafts, sights, settings.z, rate)
            # Earlier, the cosine is still falling by itself. A face's last word is `_render`'s.
            if len(schedule.rates) / 2 <= index < len(schedule.rates) - 1:
                for draft, cosine in zip(drafts, cosines.tolist(), strict=True):
                    draft.steer(_STEERING * (cosine - schedule.goal))
        return drafts

    def _follow(
        self,
        drafts: dict[int, Draft],
        sights: Sequence[Sight],
        originals: Array,
        settings: Settings,
    ) -> None:
        """Give a step to the known faces that have waited longest."""
        schedule = SCHEDULES[settings.effort]
        for index, draft in drafts.items():
            mean = _IDENTITY_MEMORY * draft.identity + (1 - _IDENTITY_MEMORY) * originals[index]
            draft.identity, draft.frames_unrefined = _unit(mean), draft.frames_unrefined + 1
        waiting = sorted(drafts, key=lambda index: -drafts[index].frames_unrefined)
        due, steering = waiting[: schedule.following_steps], _FOLLOWING_STEERING
        for _ in range(1 + schedule.catch_up_steps):
            if not due:
                break
            chosen, seen = [drafts[index] for index in due], [sights[index] for index in due]
            excesses = (
                step(self._backend, chosen, seen, settings.z, _FOLLOWING_RATE) - schedule.goal
            )
            for draft, excess in zip(chosen, excesses.tolist(), strict=True):
                draft.steer(steering * excess)
            due, steering = [i for i, x in zip(due, excesses, strict=True) if x > _SLIPPED], 0

    def _render(
        self, drafts: Sequence[Draft], sights: Sequence[Sight], originals: Array, settings: Settings
    ) -> Array:
        """Change the pictures, and return the guide's cosine for each face as it really is."""
        corrections = SCHEDULES[settings.effort].corrections
        while True:
            # Size is chosen at strength 1, or the loop would make up for a lower strength.
            strength = 1 if corrections else settings.strength
            with ExitStack() as undo:
                for draft, sight in zip(drafts, sights, strict=True):
                    change, (picture, placement, _) = draft.sized(sight, strength), sight.subject
                    check_visible(change.reach())
                    undo.callback(picture.apply(change, placement))
                cosines: Array = (self._embed([x.again() for x in sights]) * originals).sum(axis=1)
                grown = corrections and [
                    draft
                    for draft, cosine in zip(drafts, cosines.tolist(), strict=True)
                    if cosine > WEAK_COSINE and draft.steer(np.inf)
                ]
                if not grown and strength == settings.strength:
                    undo.pop_all()
                    return cosines
            corrections = 0


def _unit(vectors: Array) -> Array:
    units: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return units
