"""Trains the generator against surrogates, one a step."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mirage_sdk.arrays import Array
from mirage_sdk.evaluation.quality import shared_pattern
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.evaluation.sheets import contact_sheet
from mirage_sdk.keys import IDENTITY_SIZE, pseudo_identity
from mirage_train.data.faces import FaceData
from mirage_train.networks.discriminator import Discriminator, shifted
from mirage_train.networks.generator import Generator
from mirage_train.networks.surrogate import Surrogate
from mirage_train.networks.vgg import Vgg
from mirage_train.objectives import losses
from mirage_train.objectives.paper import PaperObjective
from mirage_train.objectives.release import REPEATS, IdentitySpace, ReleaseObjective, blended
from mirage_train.optimizer import MuonAdamW
from mirage_train.presets import Preset
from mirage_train.tasks.base import Losses, Task

_ENCODER_BATCHES = 4  # the encoder alone is cheap, so its steps take more faces
_MOST_SPILL = 0.25


class GeneratorTask(Task):
    """What the presets share. A recognizer that is listed twice is drawn more often."""

    network: Generator
    batch_size = 8
    learning_rate = 2e-3

    def __init__(
        self, preset: Preset, data: FaceData, listed: Sequence[Recognizer], device: torch.device
    ) -> None:
        super().__init__(device)
        self._preset, self._data = preset, data
        by_path = {recognizer.path: recognizer for recognizer in listed}
        self._recognizers = list(by_path.values())
        self._turns = [list(by_path).index(recognizer.path) for recognizer in listed]
        self.network = Generator(preset.shape)

    def _faces(self, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        indices = random.integers(len(self._data.crops), size=count)
        return self.tensor(indices), self.rgb(self._data.augmented(indices, random))

    def _keys(self, count: int, random: np.random.Generator) -> Tensor:
        return self.tensor(random.choice(np.array([-1, 1], np.float32), (count, IDENTITY_SIZE)))

    def _weighted(self, terms: dict[str, Tensor]) -> Tensor:
        return torch.stack([self._preset.weights[name] * x for name, x in terms.items()]).sum()

    def _changes(self, crops: Array, key: str) -> Array:
        original, z = self.rgb(crops), self.tensor(pseudo_identity(key)).expand(len(crops), -1)
        change = self.network.changed(original, self.network(original, z)[0]) - original
        levels: Array = change.permute(0, 2, 3, 1).flip(-1).cpu().numpy() * 255
        return levels

    def figures(self) -> dict[str, float]:
        changes = self._changes(self._data.spread(64), "first")
        psnr = 10 * np.log10(255**2 / (np.square(changes).mean((1, 2, 3)) + 1e-6)).mean()
        return {"psnr": float(psnr), "shared_pattern": shared_pattern(changes)}

    def sheet(self) -> Array:
        crops = self._data.spread(16)
        changed = (crops + self._changes(crops, "first")).round().clip(0, 255).astype(np.uint8)
        return contact_sheet(list(crops), list(changed))


class ReleaseTask(GeneratorTask):
    """Teaches the generator to give the maps that the steps start from."""

    def __init__(
        self, preset: Preset, data: FaceData, listed: Sequence[Recognizer], device: torch.device
    ) -> None:
        super().__init__(preset, data, listed, device)
        spaces = [IdentitySpace(Surrogate(r), data.embeddings(r)) for r in self._recognizers]
        self.objective = ReleaseObjective(spaces)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = [MuonAdamW(self.parameters(), self.learning_rate, weight_decay=0.05)]

    def images_in_step(self, images_seen: int) -> int:
        encoder_only = images_seen < self._preset.encoder_images
        return self.batch_size * (_ENCODER_BATCHES if encoder_only else 1)

    def forward(self, images_seen: int, random: np.random.Generator) -> Losses:
        indices, original = self._faces(self.images_in_step(images_seen), random)
        if images_seen < self._preset.encoder_images:
            blend = self.tensor(random.beta(0.3, 0.3, len(indices)))
            with self.mixed_precision():
                code = self.network.code(blended(original, blend))
                loss = self.objective.encoder_loss(code, indices, blend)
            return Losses(loss, {"encoder": loss})

        indices, original = (torch.cat([each, each[:REPEATS]]) for each in (indices, original))
        scale, angle = random.normal((1, 0), 0.02, (len(indices), 2)).T
        right, down = random.normal(0, 0.018, (2, len(indices)))
        jitter = np.stack([scale, -angle, right, angle, scale, down], 1).reshape(-1, 2, 3)
        with self.mixed_precision():
            maps, code = self.network(original, self._keys(len(indices), random))
        fields = self.network.fields
        motion = fields.motion(canvas := fields.canvas(original.contiguous()), maps)
        changed = fields.changed(canvas, motion)
        seen = losses.softened(changed.clamp(0, 1), random.uniform(0, _MOST_SPILL))
        with self.mixed_precision():
            terms = self.objective(
                seen, self.tensor(jitter).float(), indices, code, random.choice(self._turns)
            )
        terms["diversity"] = losses.likeness(maps[:-REPEATS])
        terms["visibility"] = fields.visibility(canvas, motion, changed).mean()
        return Losses(self._weighted(terms), terms)


class PaperTask(GeneratorTask):
    """The published objective, with its PatchGAN."""

    def __init__(
        self,
        preset: Preset,
        data: FaceData,
        listed: Sequence[Recognizer],
        device: torch.device,
        vgg_path: Path | None,
    ) -> None:
        super().__init__(preset, data, listed, device)
        self.discriminator = Discriminator()
        self.objective = PaperObjective(list(map(Surrogate, self._recognizers)), Vgg(vgg_path))
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = [
            MuonAdamW(each.parameters(), self.learning_rate, weight_decay=0.05)
            for each in (self.network, self.discriminator)
        ]

    def forward(self, images_seen: int, random: np.random.Generator) -> Losses:
        _, original = self._faces(self.batch_size, random)
        with self.mixed_precision():
            change, _ = self.network(original, self._keys(self.batch_size, random))
            protected = (original + change).clamp(0, 1)
            terms = self.objective(original, protected, random.choice(self._turns))
            pair = shifted(torch.cat([original, protected]), *random.random(2))
            # Each side's loss must reach its own weights alone.
            critic = losses.relativistic(*self.discriminator(pair.detach()).chunk(2))
        self.discriminator.requires_grad_(False)
        with self.mixed_precision():  # anew, or it would reuse the weights that it has cast
            real, fake = self.discriminator(pair).chunk(2)
        self.discriminator.requires_grad_(True)
        terms["adversarial"] = losses.relativistic(fake, real)
        return Losses(self._weighted(terms) + critic, terms)
