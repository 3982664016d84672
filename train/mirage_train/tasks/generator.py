"""Trains the generator against surrogates, two a step, a PatchGAN and a restorer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mirage_sdk.arrays import Array
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.evaluation.sheets import contact_sheet
from mirage_sdk.keys import IDENTITY_SIZE, pseudo_identity
from mirage_train.checkpoint import first_format_with
from mirage_train.data.faces import FaceData
from mirage_train.networks.discriminator import Discriminator, shifted
from mirage_train.networks.generator import Generator
from mirage_train.networks.layers import freeze_batch_norms
from mirage_train.networks.restorer import Restorer
from mirage_train.networks.surrogate import Surrogate
from mirage_train.networks.vgg import Vgg
from mirage_train.objectives import losses
from mirage_train.objectives.generator import (
    REPEATS,
    Batch,
    IdentitySpace,
    PaperObjective,
    ReleaseObjective,
    blended,
)
from mirage_train.optimizer import MuonAdamW
from mirage_train.presets import Preset
from mirage_train.tasks.base import Task, descend

_STUDY_BATCHES = 4
_REVISION_SHARE = 0.3  # of the later steps, which also study
_MOST_SPILL = 0.25


class GeneratorTask(Task):
    """A recognizer that is listed twice is drawn more often."""

    network: Generator
    batch_size = 8
    learning_rate = 2e-3

    def __init__(
        self,
        preset: Preset,
        data: FaceData,
        recognizers: Sequence[Recognizer],
        device: torch.device,
        vgg_path: Path | None = None,
    ) -> None:
        super().__init__(device)
        self._preset, self._data = preset, data
        self.study_images = preset.study_images
        by_path = {recognizer.path: recognizer for recognizer in recognizers}
        self._turns = [list(by_path).index(recognizer.path) for recognizer in recognizers]
        self.network = Generator(preset)
        self.discriminator = Discriminator(in_colour=preset.change_rms is None)
        self.restorer = Restorer() if "guessed" in preset.weights else None
        self.objective: nn.Module
        if "fac" in preset.weights:
            self.objective = PaperObjective(list(map(Surrogate, by_path.values())), Vgg(vgg_path))
        else:
            spaces = [IdentitySpace(Surrogate(r), data.embeddings(r)) for r in by_path.values()]
            self.objective = ReleaseObjective(spaces)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        named = [*self.network.named_parameters(), *self.objective.named_parameters()]
        # Stored optimizer state goes by position, so newer weights come last.
        learners = [weight for _, weight in sorted(named, key=lambda x: first_format_with(x[0]))]
        critics = [each.parameters() for each in (self.discriminator, self.restorer) if each]
        self.optimizers = [
            MuonAdamW(each, self.learning_rate, weight_decay=0.05) for each in (learners, *critics)
        ]

    def _rgb(self, crops: Array) -> Tensor:
        return self.tensor(crops).flip(-1).permute(0, 3, 1, 2) / 255

    def _batch(self, random: np.random.Generator) -> Batch:
        indices = random.integers(len(self._data.crops), size=self.batch_size)
        original = self._rgb(self._data.augmented(indices, random))
        indices, original = (
            np.r_[indices, indices[:REPEATS]],
            torch.cat([original, original[:REPEATS]]),
        )
        signs = np.array([-1, 1], np.float32)
        keys = random.choice(signs, (self.batch_size // 2 + REPEATS, IDENTITY_SIZE))
        z = self.tensor(np.vstack([keys[:-REPEATS].repeat(2, axis=0), keys[-REPEATS:]]))
        changes, code = self.network(original, z)

        scale, angle = random.normal((1, 0), 0.02, (len(z), 2)).T
        right, down = random.normal(0, 0.018, (2, len(z)))
        jitter = np.stack([scale, -angle, right, angle, scale, down], 1).reshape(-1, 2, 3)
        return Batch(
            self.tensor(indices),
            original,
            (original + changes).clamp(0, 1),
            code,
            changes,
            list(dict.fromkeys(random.permutation(self._turns).tolist()))[:2],
            self.tensor(jitter).float(),
            random.uniform(0, _MOST_SPILL),
        )

    def images_in_step(self, images_seen: int) -> int:
        return self.batch_size * (_STUDY_BATCHES if images_seen < self.study_images else 1)

    def _study(self, objective: ReleaseObjective, random: np.random.Generator) -> Tensor:
        """How badly the encoder knows whose face it sees. Embeddings are cached, so it is cheap."""
        indices = random.integers(len(self._data.crops), size=self.batch_size * _STUDY_BATCHES)
        blend = self.tensor(random.beta(0.3, 0.3, len(indices)))
        with self.mixed_precision():
            faces = blended(self._rgb(self._data.augmented(indices, random)), blend)
            return objective.code_loss(self.network.code(faces), self.tensor(indices), blend)

    def step(self, images_seen: int, random: np.random.Generator) -> dict[str, Tensor]:
        if self._preset.settled_after is not None and images_seen >= self._preset.settled_after:
            freeze_batch_norms(self.network)
        if images_seen < self.study_images and isinstance(self.objective, ReleaseObjective):
            descend((loss := self._study(self.objective, random), self.optimizers[0]))
            return {"code": loss}
        with self.mixed_precision():
            batch = self._batch(random)
            terms: dict[str, Tensor] = self.objective(batch)
            judged = batch.original[: self.batch_size], batch.protected[: self.batch_size]
            pair = shifted(torch.cat(judged), *random.random(2))
            real, fake = self.discriminator(pair).chunk(2)
            critics = [losses.relativistic(real, fake)]
            if self.restorer is not None:
                lesson, terms["guessed"] = self.restorer.lesson(*judged)
                critics.append(lesson)
        terms["adversarial"] = losses.relativistic(fake, real)
        if isinstance(self.objective, ReleaseObjective) and random.random() < _REVISION_SHARE:
            terms["revision"] = self._study(self.objective, random)
        weighted = torch.stack([self._preset.weights[name] * term for name, term in terms.items()])
        descend(*zip([weighted.sum(), *critics], self.optimizers, strict=True))
        return terms

    def _samples(self, count: int) -> Array:
        return self._data.plain(np.linspace(0, len(self._data.crops) - 1, count).astype(int))

    def _changes(self, crops: Array, key: str) -> Tensor:
        z = self.tensor(pseudo_identity(key)).expand(len(crops), -1)
        changes: Tensor = self.network(self._rgb(crops), z)[0]
        return changes

    def figures(self) -> dict[str, float]:
        crops = self._samples(64)
        first, second = (self._changes(crops, key).flatten(1) for key in ("first", "second"))
        return {
            "cosine_between_keys": torch.cosine_similarity(first, second).mean().item(),
            "shared_pattern": (first.mean(0).square().mean() / first.square().mean()).item(),
        }

    def sheet(self) -> Array:
        crops = self._samples(16)
        change = self._changes(crops, "first").permute(0, 2, 3, 1).flip(-1).cpu().numpy() * 255
        return contact_sheet(list(crops), list((crops + change).round().clip(0, 255).astype("u1")))
