"""Trains the generator against surrogates, one a step, and against a PatchGAN."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from mirage_sdk.arrays import Array
from mirage_sdk.keys import IDENTITY_SIZE, pseudo_identity
from mirage_sdk.recognizer import Recognizer
from mirage_train import losses
from mirage_train.discriminator import Discriminator, shifted
from mirage_train.face_data import FaceData
from mirage_train.generator import Generator
from mirage_train.objectives import (
    REPEATS,
    Batch,
    IdentitySpace,
    PaperObjective,
    ReleaseObjective,
    blended,
)
from mirage_train.optimizer import MuonAdamW
from mirage_train.presets import Preset
from mirage_train.sheets import contact_sheet
from mirage_train.surrogate import Surrogate
from mirage_train.task import Task, descend
from mirage_train.vgg import Vgg

_STUDY_BATCHES = 4


class GeneratorTask(Task):
    """A recognizer that is listed twice gets twice the steps."""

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
        self.objective: nn.Module
        if "fac" in preset.weights:
            self.objective = PaperObjective(list(map(Surrogate, by_path.values())), Vgg(vgg_path))
        else:
            spaces = [IdentitySpace(Surrogate(r), data.embeddings(r)) for r in by_path.values()]
            self.objective = ReleaseObjective(spaces)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        learners = [*self.network.parameters(), *self.objective.parameters()]
        self.optimizers = [
            MuonAdamW(learners, self.learning_rate, weight_decay=0.05),
            MuonAdamW(self.discriminator.parameters(), self.learning_rate, weight_decay=0.05),
        ]

    def _rgb(self, crops: Array) -> Tensor:
        return self.tensor(crops).flip(-1).permute(0, 3, 1, 2) / 255

    def _batch(self, random: np.random.Generator) -> Batch:
        count = self.batch_size
        indices = random.integers(len(self._data.crops), size=count)
        original = self._rgb(self._data.augmented(indices, random))
        keys = random.choice(np.array([-1, 1], np.float32), (count // 2 + REPEATS, IDENTITY_SIZE))
        z = self.tensor(np.vstack([keys[:-REPEATS].repeat(2, axis=0), keys[-REPEATS:]]))
        changes, code = self.network(torch.cat([original, original[:REPEATS]]), z)
        protected = (original + changes[:count]).clamp(0, 1)

        scale, angle = random.normal((1, 0), 0.02, (count, 2)).T
        right, down = random.normal(0, 0.018, (2, count))
        jitter = np.stack([scale, -angle, right, angle, scale, down], 1).reshape(count, 2, 3)
        surrogate = self._turns[random.integers(len(self._turns))]
        return Batch(
            self.tensor(indices),
            original,
            protected,
            code[:count],
            changes,
            surrogate,
            self.tensor(jitter).float(),
        )

    def images_in_step(self, images_seen: int) -> int:
        return self.batch_size * (_STUDY_BATCHES if images_seen < self.study_images else 1)

    def _study(self, objective: ReleaseObjective, random: np.random.Generator) -> dict[str, Tensor]:
        """Teach the encoder whose face it sees, from cached embeddings: no surrogate runs."""
        indices = random.integers(len(self._data.crops), size=self.batch_size * _STUDY_BATCHES)
        blend = self.tensor(random.beta(0.3, 0.3, len(indices)))
        with self.mixed_precision():
            code = self.network.code(
                blended(self._rgb(self._data.augmented(indices, random)), blend)
            )
            loss = objective.code_loss(code, self.tensor(indices), blend)
        descend((loss, self.optimizers[0]))
        return {"code": loss}

    def step(self, images_seen: int, random: np.random.Generator) -> dict[str, Tensor]:
        if images_seen < self.study_images and isinstance(self.objective, ReleaseObjective):
            return self._study(self.objective, random)
        if self._preset.settled_after is not None and images_seen >= self._preset.settled_after:
            for module in self.network.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                    module.eval()
        with self.mixed_precision():
            batch = self._batch(random)
            terms: dict[str, Tensor] = self.objective(batch)
            pair = shifted(torch.cat([batch.original, batch.protected]), *random.random(2))
            real, fake = self.discriminator(pair).chunk(2)
        terms["adversarial"] = losses.relativistic(fake, real)
        weighted = [self._preset.weights[name] * term for name, term in terms.items()]
        descend(
            (torch.stack(weighted).sum(), self.optimizers[0]),
            (losses.relativistic(real, fake), self.optimizers[1]),
        )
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
