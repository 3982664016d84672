"""Muon (Jordan et al. 2024) for convolutions and AdamW for the rest, as one optimizer."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
_UPDATE_RMS = 0.2  # about Adam's, so that one learning rate serves both
_MIN_WIDTH = 16


def has_bf16(device: torch.device) -> bool:
    """Whether the device computes in BF16 without emulating it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(False))
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near one, by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


class MuonAdamW(torch.optim.AdamW):
    """torch.optim.Muon takes no convolutions, and always works in BF16, which most CPUs emulate."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, (0.9, 0.99), weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or weight.ndim != 4 or len(weight) < _MIN_WIDTH:
                    continue
                if not (state := self.state[weight]):
                    state |= {"step": torch.tensor(0.0), "momentum": torch.zeros_like(weight)}
                state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1)
                size = group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                if has_bf16(weight.device):
                    update = update.bfloat16()
                weight.sub_(orthogonalised(update).reshape(weight.shape), alpha=size)
                weight.grad = None  # so that AdamW passes over it
        super().step()
