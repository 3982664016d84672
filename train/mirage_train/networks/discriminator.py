"""The PatchGAN, which keeps protected faces looking like photographs."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from mirage_train.objectives.losses import box_blur

_GAIN = 4  # spectral norm alone keeps scores too close together to judge so faint a change


def _layer(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(spectral_norm(nn.Conv2d(inputs, outputs, 3, stride, 1)), nn.LeakyReLU(0.2))


class Discriminator(nn.Module):
    """Nx3x112x112 RGB in 0..1 to a 7x7 map of how real each patch looks."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_layer(6, 16, 2), _layer(16, 32, 2))
        self.position = nn.Parameter(torch.randn(1, 32, 28, 28) * 0.1)  # a brow belongs only here
        self.coarse = nn.Sequential(_layer(32, 64, 2), _layer(64, 64, 2), _layer(64, 64, 1))
        self.head = spectral_norm(nn.Conv2d(64, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.fine(with_detail(image))
        scores: Tensor = self.head(self.coarse(features + self.position))
        return scores.float() * _GAIN


def with_detail(image: Tensor) -> Tensor:
    """Amplified detail, which shows the faint edges that a change adds, and then the image."""
    both = torch.cat([(image - box_blur(image, 9)) * 12, (image - 0.5) * 2], dim=1)
    return both.contiguous(memory_format=torch.channels_last)


def shifted(image: Tensor, right: float, down: float) -> Tensor:
    """The image moved by a fraction of a pixel, so that the PatchGAN cannot lean on the grid."""
    image = functional.pad(image, (0, 1, 0, 1), mode="replicate")
    image = image[..., :-1].lerp(image[..., 1:], right)
    return image[..., :-1, :].lerp(image[..., 1:, :], down)
