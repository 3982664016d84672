"""MIRAGE's two kinds of attention."""

import torch
from torch import Tensor, nn

from mirage_sdk.keys import IDENTITY_SIZE

_TOKENS = 8  # attention over a single key would be a constant
_TOKEN_SIZE = 32


class AdaInCrossAttention(nn.Module):
    """Features ask, z answers, and the answer sets the scale and shift of each position."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, _TOKEN_SIZE, 1)
        self.keys = nn.Linear(IDENTITY_SIZE, _TOKENS * _TOKEN_SIZE)
        self.values = nn.Linear(IDENTITY_SIZE, _TOKENS * _TOKEN_SIZE)
        self.scale = nn.Conv2d(_TOKEN_SIZE, channels, 1)
        self.shift = nn.Conv2d(_TOKEN_SIZE, channels, 1)

    def forward(self, features: Tensor, z: Tensor, code: Tensor) -> Tensor:
        """Values come from z times the face's code, so one key is not one stamp on all faces."""
        centred = features.float() - features.float().mean((2, 3), keepdim=True)
        spread = torch.sqrt((centred * centred).mean((2, 3), keepdim=True) + 1e-2)
        normalised = (centred / spread).to(features.dtype)  # squares would overflow FP16
        queries = self.query(normalised)
        keys = self.keys(z).view(-1, _TOKENS, _TOKEN_SIZE)
        values = self.values(z * code).view(-1, _TOKEN_SIZE, _TOKENS)
        weights = (keys @ queries.flatten(2) * _TOKEN_SIZE**-0.5).softmax(dim=1)
        answer = (values @ weights).view(-1, *queries.shape[1:])
        styled: Tensor = normalised * (1 + self.scale(answer)) + self.shift(answer)
        return styled


class Cbam(nn.Module):
    """Channel attention, then spatial attention (Woo et al. 2018). Starts as the identity."""

    def __init__(self, channels: int = 3, hidden: int = 8) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, hidden)
        self.excite = nn.Linear(hidden, channels, bias=False)
        self.spatial = nn.Conv2d(2, 1, 3, padding=1, bias=False)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.spatial.weight)

    def forward(self, band: Tensor) -> Tensor:
        band = band.contiguous()  # reductions over three interleaved channels are slow
        pooled = torch.stack([band.mean((2, 3)), band.amax((2, 3))], dim=1)
        channel_gate = self.excite(self.squeeze(pooled).relu()).sum(dim=1).sigmoid()
        band = band * (2 * channel_gate)[:, :, None, None]
        summary = torch.cat([band.mean(1, keepdim=True), band.amax(1, keepdim=True)], dim=1)
        gated: Tensor = band * (2 * self.spatial(summary).sigmoid())
        return gated
