"""What the training loop needs from the thing it trains."""

from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mirage_sdk.arrays import Array
from mirage_train.optimizer import has_bf16


class Losses(NamedTuple):
    """The sum that is minimised, and figures to log."""

    total: Tensor
    figures: dict[str, Tensor]


class Task(nn.Module, ABC):
    """A `network`, and all else that has to be saved for its training to go on."""

    network: nn.Module
    batch_size: int
    learning_rate: float
    decay_share = 0.4  # of the run, over which the rate falls to zero

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.optimizers: list[torch.optim.Optimizer] = []

    def network_shape(self) -> dict[str, Any]:
        """What it takes to build the network again. The detector has one form only."""
        shape: Any = getattr(self.network, "shape", None)
        return asdict(shape) if shape else {}

    def images_in_step(self, images_seen: int) -> int:
        """How many images the next step takes in this process."""
        return self.batch_size

    @abstractmethod
    def forward(self, images_seen: int, random: np.random.Generator) -> Losses:
        """Draw a batch, and measure how badly it is done."""

    @abstractmethod
    def sheet(self) -> Array:
        """A BGR picture of what the network does at present."""

    def figures(self) -> dict[str, float]:
        """Measurements that are logged with each checkpoint."""
        return {}

    def mixed_precision(self) -> torch.autocast:
        """BF16 where the hardware has it. It has FP32's range, so losses need no scaling."""
        return torch.autocast(self.device.type, torch.bfloat16, has_bf16(self.device))

    def tensor(self, array: Array) -> Tensor:
        """The array, on the training device."""
        return torch.from_numpy(array).to(self.device)

    def rgb(self, crops: Array) -> Tensor:
        """Nx112x112x3 BGR in 0..255 as Nx3x112x112 RGB in 0..1."""
        return self.tensor(crops).flip(-1).permute(0, 3, 1, 2) / 255

    def descend(self, loss: Tensor) -> None:
        """Step every optimizer."""
        self.zero_grad()
        loss.backward()
        for optimizer in self.optimizers:
            weights = [each for group in optimizer.param_groups for each in group["params"]]
            # A NaN stops the run here, before it can reach a checkpoint.
            nn.utils.clip_grad_norm_(weights, 1.0, error_if_nonfinite=True, foreach=True)
            optimizer.step()
