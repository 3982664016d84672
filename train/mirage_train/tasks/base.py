"""What the training loop needs from the thing it trains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed, nn

from mirage_sdk.arrays import Array


def has_bf16(device: torch.device) -> bool:
    """Whether the device computes in BF16 without emulating it."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Task(nn.Module, ABC):
    """A `network`, and all else that has to be saved for its training to go on."""

    network: nn.Module
    batch_size: int
    learning_rate: float

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.optimizers: list[torch.optim.Optimizer] = []

    def images_in_step(self, images_seen: int) -> int:
        """How many images the next step takes in this process."""
        return self.batch_size

    @abstractmethod
    def step(self, images_seen: int, random: np.random.Generator) -> dict[str, Tensor]:
        """Learn from one batch, and return figures to log."""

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


def descend(*goals: tuple[Tensor, torch.optim.Optimizer], also: Sequence[Tensor] = ()) -> None:
    """Step each optimizer on its own loss, with gradients averaged over all processes.

    The tensors in `also` are given their gradient too.
    """
    for index, (loss, optimizer) in enumerate(goals):
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        optimizer.zero_grad()
        loss.backward(inputs=[*parameters, *also], retain_graph=index + 1 < len(goals))
        _average([each.grad for each in parameters if each.grad is not None])
        # A NaN stops the run here, before it can reach a checkpoint.
        nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True, foreach=True)
    for _, optimizer in goals:  # only now: the losses may share a graph
        optimizer.step()


def _average(gradients: Sequence[Tensor]) -> None:
    if not distributed.is_initialized():
        return
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(flat)
    flat /= distributed.get_world_size()
    parts = flat.split([gradient.numel() for gradient in gradients])
    for gradient, part in zip(gradients, parts, strict=True):
        gradient.copy_(part.view(gradient.shape))
