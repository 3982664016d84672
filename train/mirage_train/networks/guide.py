"""The guide: a small face recognizer whose gradient steers the change of each face."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mirage_sdk.imaging.geometry import CROP_SIZE

INPUT_MEAN, INPUT_SPREAD = 127.5, 64
_STEM_WIDTH = 32
_HEAD_WIDTH = 512


@dataclass(frozen=True)
class GuideShape:
    """For each stage, at 28, 14 and 7 px: its width, its blocks and how much they expand."""

    embedding_size: int
    widths: tuple[int, ...] = (64, 128, 128)
    depths: tuple[int, ...] = (3, 6, 4)
    expansions: tuple[int, ...] = (2, 2, 3)


def _layer(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class InvertedResidual(nn.Module):
    """Widen, filter each channel, narrow, and add. SiLU keeps the gradient smooth."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        wide = width * expansion
        self.body = nn.Sequential(
            *_layer(width, wide, 1),
            nn.SiLU(),
            *_layer(wide, wide, 3, groups=wide),
            nn.SiLU(),
            *_layer(wide, width, 1),
        )
        nn.init.constant_(self.body[-1].get_parameter("weight"), 0.2)  # start near the identity

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.body(features)
        return result


class Guide(nn.Module):
    """From Nx3x112x112 RGB in 0..255 to an embedding that averages zero over faces."""

    def __init__(self, shape: GuideShape) -> None:
        super().__init__()
        self.shape = shape
        self.stem = nn.Sequential(*_layer(3, _STEM_WIDTH, 3, stride=2), nn.SiLU())
        self.stages = nn.ModuleList()
        inputs = _STEM_WIDTH
        for width, depth, expansion in zip(
            shape.widths, shape.depths, shape.expansions, strict=True
        ):
            blocks = (InvertedResidual(width, expansion) for _ in range(depth))
            entry = nn.Sequential(*_layer(inputs, width, 3, stride=2), nn.SiLU())
            self.stages.append(nn.ModuleList([entry, *blocks]))
            inputs = width
        side = CROP_SIZE >> (1 + len(shape.widths))
        self.head = nn.Sequential(*_layer(inputs, _HEAD_WIDTH, 1), nn.SiLU())
        # Faces are aligned, so each place has its own weight in the mean.
        self.places = nn.Parameter(1 + 0.5 * torch.randn(1, _HEAD_WIDTH, side, side))
        self.norm = nn.BatchNorm2d(_HEAD_WIDTH)
        self.project = nn.Conv2d(_HEAD_WIDTH, shape.embedding_size, 1)

    def trace(self, rgb: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        """The embedding, and for each stage the map after each of its layers."""
        features, maps = self.stem((rgb - INPUT_MEAN) / INPUT_SPREAD), []
        for stage in self.stages:
            assert isinstance(stage, nn.ModuleList)
            maps.append([features := layer(features) for layer in stage])
        pooled = (self.head(features) * self.places).mean((2, 3), keepdim=True)
        return self.project(self.norm(pooled)).flatten(1).float(), maps

    def forward(self, rgb: Tensor) -> Tensor:
        return self.trace(rgb)[0]
