"""The PatchGAN, which keeps protected faces looking like photographs."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from mirage_train.losses import box_blur


class Discriminator(nn.Module):
    """Nx3x112x112 RGB in 0..1 to a 14x14 map of how real each patch looks."""

    def __init__(self, in_colour: bool) -> None:
        super().__init__()
        self._in_colour = in_colour
        widths = [6 if in_colour else 2, 16, 32, 64, 64]
        layers: list[nn.Module] = []
        for inputs, outputs, stride in zip(widths[:-1], widths[1:], (2, 2, 2, 1), strict=True):
            layers += [spectral_norm(nn.Conv2d(inputs, outputs, 3, stride, 1)), nn.LeakyReLU(0.2)]
        self.body = nn.Sequential(*layers, spectral_norm(nn.Conv2d(widths[-1], 1, 3, 1, 1)))

    def forward(self, image: Tensor) -> Tensor:
        image = image if self._in_colour else image.mean(1, keepdim=True)
        # Amplified detail shows the faint edges that a change adds; the image says where they are.
        inputs = torch.cat([(image - box_blur(image, 9)) * 12, (image - 0.5) * 2], dim=1)
        scores: Tensor = self.body(inputs.contiguous(memory_format=torch.channels_last))
        return scores.float()


def shifted(image: Tensor, right: float, down: float) -> Tensor:
    """The image moved by a fraction of a pixel, so that the PatchGAN cannot lean on the grid."""
    image = functional.pad(image, (0, 1, 0, 1), mode="replicate")
    image = image[..., :-1].lerp(image[..., 1:], right)
    return image[..., :-1, :].lerp(image[..., 1:, :], down)
