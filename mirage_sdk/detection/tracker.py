"""Follows faces through video: steadies their landmarks and covers the detector's dropouts."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.detection.builtin import as_grey
from mirage_sdk.detection.exposure import brightened, rough_means
from mirage_sdk.detection.finder import QUARTER_TURNS, Finder
from mirage_sdk.detection.locator import SURE_SCORE, candidate_of, locate
from mirage_sdk.detection.pyramid import Pyramid
from mirage_sdk.faces import Face, overlaps
from mirage_sdk.imaging.geometry import CROP_SIZE, align, finer, roll_of, scale_of
from mirage_sdk.imaging.pictures import Picture

HOLD_FRAMES = 30
GUESSES_FOR_EACH_DOUBTFUL_FIND = 5  # a hand that once looked like a face is soon let go
# The turn that a real-time frame glances at. Each comes round in 0.4 s at 15 frames a second.
_GLANCES = (), (1,), (), (2,), (), (3,)
_SAME_FACE_OVERLAP = 0.25  # a face may move by over half its width between frames
_FOLLOW_PRIOR = np.array([1.0])  # a place that just held a face needs less proof than a new one
_JITTER = 0.03  # of the face's size; any larger move is real and is followed at once
_THUMBNAIL = (64, 36)  # coarse enough to average noise away
_CUT_LEVELS, _CUT_SHARE = 16, 0.4  # a person who moves changes less of the picture
_LOOK_SIZE = 16  # px; too few to show noise, or landmarks that jitter
_SAME_LOOK = 0.88  # a correlation: frames of a clip gave over 0.92, and 99% of strangers under 0.86


@dataclass(eq=False)
class _Track:
    face: Face
    number: int
    look: Array  # of the face when it was last seen
    velocity: Array = field(default_factory=lambda: np.zeros(2))
    unseen: int = 0
    guesses_left: int = 0  # frames in which it may be kept with nothing to be seen there

    @property
    def turn(self) -> int:
        """The quarter turn of the frame that leaves the face most nearly upright."""
        return round(roll_of(self.face.landmarks) / (math.pi / 2)) % len(QUARTER_TURNS)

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
    """The state of one camera. It only ever adds to the faces that the detector found.

    A track's number stands for one person in one shot, and is never used again.
    """

    def __init__(self, finder: Finder, min_face: int, thorough: bool) -> None:
        self._finder, self._min_face, self._thorough = finder, min_face, thorough
        self._numbers = itertools.count()
        self._glances = itertools.cycle(_GLANCES)
        self._tracks: list[_Track] = []
        self._shape: tuple[int, ...] = ()
        self._thumbnail = np.zeros(_THUMBNAIL[::-1])

    def update(self, picture: Picture, found: list[Face] | None = None) -> dict[int, Face]:
        """The next frame's faces, by the numbers of their tracks. `found` replaces the search."""
        frame = self._finder.frame_of(picture) if found is None else picture.grey()
        grey = as_grey(frame)
        pyramid, new_scene = Pyramid(grey), self._is_new_scene(grey)
        if found is None:
            found = self._search(frame, new_scene)
        lost, tracks = list(self._tracks), []
        for face in found:
            if (track := _nearest(face, lost)) is not None:
                lost.remove(track)
            track = self._seen(track, face, pyramid, new_scene)
            track.confirm()
            tracks.append(track)
        for track in lost:
            track = self._followed(track, pyramid, new_scene)
            # On top of another track, it would change one face twice.
            if track and _is_inside(track.face, grey.shape) and not _nearest(track.face, tracks):
                tracks.append(track)
        self._tracks = tracks
        return {track.number: track.face for track in tracks}

    def _search(self, frame: Array, new_scene: bool) -> list[Face]:
        turns = {track.turn for track in self._tracks}
        turns.update(QUARTER_TURNS if self._thorough or new_scene else next(self._glances))
        return self._finder.search(frame, self._min_face, self._thorough, turns)

    def _seen(self, track: _Track | None, face: Face, pyramid: Pyramid, new_scene: bool) -> _Track:
        """The track, moved to `face`; or a new one, if that may be someone else."""
        look = _look_of(face, pyramid)
        if track is None or new_scene:
            return _Track(face, next(self._numbers), look)
        # A cut between like shots changes little but the face. So does a hand that hides it, so
        # the track keeps the guesses that it has earned.
        if np.sum((look - track.look) ** 2) / 2 > 1 - _SAME_LOOK:
            track.number, track.face = next(self._numbers), face
        track.observe(face)
        track.look = look
        return track

    def _followed(self, track: _Track, pyramid: Pyramid, new_scene: bool) -> _Track | None:
        """A track that the search missed: where it is seen again, where it should be, or None."""
        expected = track.coast()
        place = candidate_of(expected)[None]
        again = locate(self._finder.backend, pyramid, place, _FOLLOW_PRIOR, min_evidence=0, slack=2)
        if again and _nearest(again[0], [track]):
            track = self._seen(track, again[0], pyramid, new_scene)
            track.unseen += 1  # or a doubtful false alarm could keep itself alive for ever
            if again[0].score >= SURE_SCORE:
                track.confirm()
        elif new_scene or not track.guesses_left:
            return None
        else:
            track.face, track.velocity = expected, track.velocity * 0.8
            track.unseen, track.guesses_left = track.unseen + 1, track.guesses_left - 1
        return track if track.unseen <= HOLD_FRAMES else None

    def _is_new_scene(self, grey: Array) -> bool:
        thumbnail = brightened(rough_means(grey, _THUMBNAIL))
        thumbnail = thumbnail - thumbnail.mean()  # a step in exposure is no cut
        changed = np.mean(np.abs(thumbnail - self._thumbnail) > _CUT_LEVELS)
        resized = grey.shape != self._shape
        self._thumbnail, self._shape = thumbnail, grey.shape
        return resized or bool(changed > _CUT_SHARE)


def _look_of(face: Face, pyramid: Pyramid) -> Array:
    """A tiny aligned picture of the face, as a vector of mean 0 and of length 1 unless blank."""
    with np.errstate(all="ignore"):
        placement = finer(align(face.landmarks), _LOOK_SIZE / CROP_SIZE)
    if not 0 < scale_of(placement) < math.inf:  # a caller's mistake, which the Protector names
        return np.zeros(_LOOK_SIZE**2)
    pixels = pyramid.cut(placement, _LOOK_SIZE).ravel()
    centred: Array = pixels - pixels.mean()
    return centred / max(float(np.linalg.norm(centred)), 1)


def _is_inside(face: Face, shape: tuple[int, ...]) -> bool:
    x, y = face.landmarks.mean(axis=0)
    return bool(0 <= x < shape[1] and 0 <= y < shape[0])


def _nearest(face: Face, tracks: list[_Track]) -> _Track | None:
    if not tracks:
        return None
    shared = overlaps(np.array([face.box]), np.array([track.face.box for track in tracks]))[0]
    return tracks[int(shared.argmax())] if shared.max() >= _SAME_FACE_OVERLAP else None
