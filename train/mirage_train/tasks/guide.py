"""Distils the guide from the surrogates, which are its teachers."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.arrays import Array
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.evaluation.sheets import contact_sheet
from mirage_train.data.faces import FaceData
from mirage_train.data.guide_samples import invented_face, pushed_face
from mirage_train.networks.guide import Guide, GuideShape
from mirage_train.networks.surrogate import Surrogate
from mirage_train.optimizer import MuonAdamW
from mirage_train.tasks.base import Losses, Task

_PUSHED_SHARE = 0.3
_STATISTICS_FACES = 1024
# (stage, how far through it): where a hint ties the guide's map to the first teacher's.
_HINTS = ((0, 1.0), (1, 0.5), (1, 1.0), (2, 1.0))
# Hints teach faster than the embedding alone can, but in the end only the embedding counts.
_HINT_HALF_LIFE, _LEAST_HINT_WEIGHT = 120_000, 0.2


class _Labelled(NamedTuple):
    faces: Array
    embeddings: Tensor
    maps: list[Tensor]


def _at(maps: Sequence[Tensor], share: float) -> Tensor:
    return maps[round((len(maps) - 1) * share)]


class Teachers(nn.Module):
    """The surrogates' centred embeddings side by side, and the first one's standardised maps."""

    def __init__(self, recognizers: Sequence[Recognizer], sample: Tensor) -> None:
        super().__init__()
        self.surrogates = nn.ModuleList(Surrogate(each) for each in recognizers).to(sample.device)
        with torch.no_grad():
            self._means = [
                torch.cat([functional.normalize(each(part)) for part in sample.split(32)]).mean(0)
                for each in self.surrogates
            ]
            maps = self._trace(sample[:: max(len(sample) // 64, 1)])[1]
        self._statistics = [torch.var_mean(each, (0, 2, 3))[::-1] for each in maps]
        self.embedding_size = sum(len(mean) for mean in self._means)
        self.map_widths = [each.shape[1] for each in maps]

    def _trace(self, rgb: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        first, *others = self.surrogates
        assert isinstance(first, Surrogate)
        embedding, stages = first.trace(rgb)
        maps = [_at(stages[max(stage - 3, -len(stages))], share) for stage, share in _HINTS]
        return [embedding, *(other(rgb) for other in others)], maps

    def forward(self, rgb: Tensor) -> tuple[Tensor, list[Tensor]]:
        embeddings, maps = self._trace(rgb)
        centred = [
            functional.normalize(functional.normalize(embedding) - mean)
            for embedding, mean in zip(embeddings, self._means, strict=True)
        ]
        return torch.cat(centred, 1), [
            functional.batch_norm(each, *statistics)
            for each, statistics in zip(maps, self._statistics, strict=True)
        ]


class GuideTask(Task):
    """A second thread makes and labels the next batch while the guide learns from this one."""

    network: Guide
    batch_size = 32
    learning_rate = 5e-3
    decay_share = 0.75  # at the full rate, the cosine levels off early

    def __init__(
        self, data: FaceData, recognizers: Sequence[Recognizer], device: torch.device
    ) -> None:
        super().__init__(device)
        self._data = data
        self.teachers = Teachers(recognizers, self.rgb(data.spread(_STATISTICS_FACES)))
        self.network = Guide(shape := GuideShape(self.teachers.embedding_size))
        self.adapters = nn.ModuleList(
            nn.Conv2d(shape.widths[stage], width, 1)
            for (stage, _), width in zip(_HINTS, self.teachers.map_widths, strict=True)
        )
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = [MuonAdamW(self.parameters(), self.learning_rate, weight_decay=0.02)]
        self._labeller = ThreadPoolExecutor(
            1, initializer=torch.set_flush_denormal, initargs=(True,)
        )
        self._next: Future[_Labelled] | None = None
        self._last: tuple[Array, Tensor] | None = None  # faces, and the input that they became

    def _labelled(
        self, to_push: Sequence[tuple[Array, Array]], random: np.random.Generator
    ) -> _Labelled:
        faces = [pushed_face(face, gradient, random) for face, gradient in to_push]
        faces += [
            invented_face(self._data.crops, random) for _ in range(len(faces), self.batch_size)
        ]
        stacked = np.stack(faces)
        with torch.no_grad(), self.mixed_precision():
            return _Labelled(stacked, *self.teachers(self.rgb(stacked)))

    def forward(self, images_seen: int, random: np.random.Generator) -> Losses:
        batch = self._next.result() if self._next else self._labelled([], random)
        self._next = self._labeller.submit(self._labelled, self._to_push(random), random)
        self._last = batch.faces, (rgb := (self.rgb(batch.faces) * 255).requires_grad_())
        with self.mixed_precision():
            embeddings, stages = self.network.trace(rgb)
            guesses = [
                adapter(_at(stages[stage], share))
                for adapter, (stage, share) in zip(self.adapters, _HINTS, strict=True)
            ]
        errors = [
            functional.mse_loss(guess, _resized(target, guess))
            for guess, target in zip(guesses, batch.maps, strict=True)
        ]
        cosine = functional.cosine_similarity(embeddings, batch.embeddings).mean()
        hint_weight = max(0.5 ** (images_seen / _HINT_HALF_LIFE), _LEAST_HINT_WEIGHT)
        loss = 2 * (1 - cosine) + hint_weight * torch.stack(errors).float().sum()
        hints = {f"hint_{index}": error for index, error in enumerate(errors)}
        return Losses(loss, {"cosine": cosine} | hints)

    def _to_push(self, random: np.random.Generator) -> list[tuple[Array, Array]]:
        """Some faces of the last batch, with the gradient that learning from it gave for free."""
        if self._last is None or (gradient := self._last[1].grad) is None:
            return []
        chosen = random.permutation(self.batch_size)[: round(self.batch_size * _PUSHED_SHARE)]
        gradients = gradient.permute(0, 2, 3, 1).flip(-1).cpu().numpy()
        return [(self._last[0][index], gradients[index]) for index in chosen]

    def figures(self) -> dict[str, float]:
        rgb = self.rgb(self._data.spread(64))
        cosines = functional.cosine_similarity(self.network(rgb * 255), self.teachers(rgb)[0])
        return {"cosine_on_plain_faces": cosines.mean().item()}

    def sheet(self) -> Array:
        random = np.random.default_rng(0)
        batch = self._labelled(self._to_push(random), random)
        return contact_sheet(list(batch.faces.astype(np.uint8)), side=112)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    """A teacher's input need not be 112 px square."""
    same = maps.shape[2:] == like.shape[2:]
    return (maps if same else functional.interpolate(maps, like.shape[2:], mode="area")).to(like)
