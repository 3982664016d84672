"""Follows faces through video: steadies their landmarks and covers the detector's dropouts."""

import functools
import itertools
from dataclasses import dataclass, field

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.detection.builtin import MIN_EVIDENCE, SURE_SCORE, candidate_of, locate
from mirage_sdk.detection.finder import Finder
from mirage_sdk.detection.pyramid import Pyramid
from mirage_sdk.faces import Face, overlaps
from mirage_sdk.imaging.pictures import Picture

HOLD_FRAMES = 30
GUESSES_FOR_EACH_DOUBTFUL_FIND = 5  # a hand that once looked like a face is soon let go
_SAME_FACE_OVERLAP = 0.25
_FOLLOW_PRIOR = np.array([1.0])  # a place that just held a face needs less proof than a new one
_JITTER = 0.03  # of the face's size; any larger move is real and is followed at once
_THUMBNAIL = (64, 36)
_CUT_LEVELS, _CUT_SHARE = 16, 0.4


@dataclass(eq=False)
class _Track:
    face: Face
    number: int
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    unseen: int = 0
    guesses_left: int = 0  # frames in which it may be kept with nothing to be seen there

    def confirm(self) -> None:
        """The face was found afresh, or was seen beyond doubt."""
        earned = HOLD_FRAMES if self.face.score >= SURE_SCORE else GUESSES_FOR_EACH_DOUBTFUL_FIND
        self.unseen, self.guesses_left = 0, min(self.guesses_left + earned, HOLD_FRAMES)

    def coast(self) -> Face:
        """Where the face should be in the next frame. A score of 0 says that it is a guess."""
        box = np.add(self.face.box, np.tile(self.velocity, 2))
        return Face(tuple(box), self.face.landmarks + self.velocity, 0)

    def observe(self, face: Face) -> None:
        """Move to `face`, damping only what is small enough to be the detector's noise."""
        error = face.landmarks - self.face.landmarks
        move = error.mean(axis=0)
        parts = np.broadcast_to(move, error.shape), error - move
        step = sum(part * _trust(part, face.size) for part in parts)
        self.velocity = 0.5 * self.velocity + 0.5 * move if not self.unseen else np.zeros(2)
        self.face = Face(face.box, self.face.landmarks + step, face.score)


def _trust(error: Array, size: float) -> float:
    return min(0.2 + float((error**2).sum(axis=1).mean()) / (_JITTER * size) ** 2, 1)


class Tracker:
    """The state of one camera. It only ever adds to the faces that the detector found."""

    def __init__(self, finder: Finder, min_face: int, thorough: bool) -> None:
        self._finder, self._min_face, self._thorough = finder, min_face, thorough
        self._numbers = itertools.count()
        self._tracks: list[_Track] = []
        self._shape = (0, 0)
        self._thumbnail = np.zeros(_THUMBNAIL[::-1])

    def update(self, picture: Picture, found: list[Face] | None = None) -> dict[int, Face]:
        """The next frame's faces, by the numbers of their tracks. `found` replaces the search."""
        if found is None:
            found = self._finder.find(picture, self._min_face, thorough=self._thorough)
        backend = self._finder.backend
        new_scene = self._is_new_scene(picture)
        lost, tracks = list(self._tracks), []
        for face in found:
            if (track := _nearest(face, lost)) is None:
                track = _Track(face, next(self._numbers))
            else:
                lost.remove(track)
                track.observe(face)
            track.confirm()
            tracks.append(track)
        pyramid = functools.cache(lambda: Pyramid(picture.grey()))  # needed only if a face was lost
        for track in lost:
            expected = track.coast()
            again = locate(
                backend, pyramid(), candidate_of(expected)[None], _FOLLOW_PRIOR, MIN_EVIDENCE
            )
            if again and _nearest(again[0], [track]):
                track.observe(again[0])
                track.unseen += 1  # or a doubtful false alarm could keep itself alive for ever
                if again[0].score >= SURE_SCORE:
                    track.confirm()
            elif new_scene or not track.guesses_left:
                continue
            else:
                track.face, track.velocity = expected, track.velocity * 0.8
                track.unseen, track.guesses_left = track.unseen + 1, track.guesses_left - 1
            x, y = track.face.landmarks.mean(axis=0)
            inside = 0 <= x < picture.shape[1] and 0 <= y < picture.shape[0]
            # On top of another track, it would change one face twice.
            if inside and track.unseen <= HOLD_FRAMES and not _nearest(track.face, tracks):
                tracks.append(track)
        self._tracks = tracks
        return {track.number: track.face for track in tracks}

    def _is_new_scene(self, picture: Picture) -> bool:
        thumbnail = picture.grey(_THUMBNAIL)
        thumbnail = thumbnail - thumbnail.mean()  # a step in exposure is no cut
        changed = np.mean(np.abs(thumbnail - self._thumbnail) > _CUT_LEVELS)
        resized = picture.shape != self._shape
        self._thumbnail, self._shape = thumbnail, picture.shape
        return resized or bool(changed > _CUT_SHARE)


def _nearest(face: Face, tracks: list[_Track]) -> _Track | None:
    if not tracks:
        return None
    shared = overlaps(np.array([face.box]), np.array([track.face.box for track in tracks]))[0]
    return tracks[int(shared.argmax())] if shared.max() >= _SAME_FACE_OVERLAP else None
