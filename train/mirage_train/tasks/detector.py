"""Trains both stages of the detector. The locator learns from the scanner's false alarms."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mirage_sdk.arrays import Array
from mirage_sdk.detection.outputs import candidate_boxes, decode_peaks
from mirage_train.data.detector_samples import View, face_sample, false_alarm_samples, random_view
from mirage_train.data.scenes import Scene
from mirage_train.networks.detector import Detector
from mirage_train.optimizer import MuonAdamW
from mirage_train.tasks.base import Losses, Task


def heat_map_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """CenterNet's focal loss, per face. Cells where `heat` is negative do not count."""
    chance, centres = logits.sigmoid(), heat == 1
    found = (1 - chance) ** 2 * functional.softplus(-logits) * centres
    quiet = (1 - heat) ** 4 * chance**2 * functional.softplus(logits) * (heat >= 0)
    return (found + quiet).sum() / centres.sum().clamp(min=1)


def known_l1(predicted: Tensor, target: Tensor) -> Tensor:
    """Mean absolute error over the targets that are not NaN."""
    known = ~target.isnan()
    return ((predicted - target.nan_to_num()).abs() * known).sum() / known.sum().clamp(min=1)


class DetectorTask(Task):
    """Draws folders by their number of faces, and scenes by what their faces can teach."""

    network: Detector
    batch_size = 32
    learning_rate = 3e-3

    def __init__(self, folders: Sequence[Sequence[Scene]], device: torch.device) -> None:
        super().__init__(device)
        self.network = Detector()
        self._scenes = [scene for scenes in folders for scene in scenes]
        shares = []
        for scenes in folders:
            worth = np.array([scene.worth().sum() for scene in scenes]) ** 0.6
            shares += list(worth / worth.sum() * sum(len(scene.boxes) for scene in scenes))
        self._shares = np.divide(shares, sum(shares))
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizers = [
            MuonAdamW(stage.parameters(), self.learning_rate, weight_decay=0.03)
            for stage in (self.network.scanner, self.network.locator)
        ]

    def _views(self, count: int, random: np.random.Generator) -> list[View]:
        drawn = random.choice(len(self._scenes), count, p=self._shares)
        return [random_view(self._scenes[index], random) for index in drawn]

    def _run(self, stage: torch.nn.Module, images: Sequence[Array]) -> Tensor:
        # The permutation gives a one-channel batch the strides of channels_last.
        with self.mixed_precision():
            result: Tensor = stage(self.tensor(np.stack(images)[..., None]).permute(0, 3, 1, 2))
        return result

    def forward(self, images_seen: int, random: np.random.Generator) -> Losses:
        views = self._views(self.batch_size, random)
        maps = self._run(self.network.scanner, [view.pixels for view in views])
        heat = heat_map_loss(maps[:, 0], self.tensor(np.stack([view.heat for view in views])))
        frame = known_l1(maps[:, 1:], self.tensor(np.stack([view.regression for view in views])))

        samples = [face_sample(view, random) for view in views]
        for view, view_maps in zip(views, maps.detach().contiguous().cpu().numpy(), strict=True):
            samples += false_alarm_samples(view, view_maps, 1, random)
        # A fixed batch size lets the convolution library keep its kernels.
        samples += [face_sample(view, random) for view in views[: 2 * len(views) - len(samples)]]
        located = self._run(self.network.locator, [crop for crop, _ in samples])
        targets = self.tensor(np.stack([target for _, target in samples]).astype(np.float32))
        verdict = functional.binary_cross_entropy_with_logits(located[:, 0], targets[:, 0])
        points = known_l1(located[:, 1:], targets[:, 1:])

        figures = {"heat": heat, "frame": frame, "verdict": verdict, "points": points}
        return Losses(heat + 2 * frame + verdict + 5 * points, figures)

    def sheet(self) -> Array:
        views = self._views(32, np.random.default_rng(0))
        maps = self._run(self.network.scanner, [view.pixels for view in views])
        tiles = [cv2.cvtColor(view.pixels, cv2.COLOR_GRAY2BGR) for view in views]
        for tile, view_maps in zip(tiles, maps.contiguous().cpu().numpy(), strict=True):
            for box in candidate_boxes(decode_peaks(view_maps, -1)[0]).round().astype(int):
                cv2.rectangle(tile, box[:2].tolist(), box[2:].tolist(), (0, 255, 0))
        return np.vstack([np.hstack(tiles[start : start + 8]) for start in range(0, 32, 8)])
