"""A denoiser that guesses the change from a protected face.

What it can guess is what looks out of place, and also what an adversary could subtract. It has a
target for every pixel, so it learns faces much faster than the PatchGAN does.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_train.networks.discriminator import with_detail
from mirage_train.networks.layers import Merge, Residual, conv_block

_TYPICAL_CHANGE = 1 / 34
_CLEAN_FACES = 2  # in each lesson, so that it does not see a change in every face


def shading_of(change: Tensor) -> Tensor:
    """A change as the restorer gives it: grey, at half the resolution, and of about unit size."""
    return functional.avg_pool2d(change.mean(1, keepdim=True), 2) / _TYPICAL_CHANGE


class Restorer(nn.Module):
    """Nx3x112x112 RGB in 0..1 to a guess at the `shading_of` its change."""

    def __init__(self) -> None:
        super().__init__()
        self.to_56 = conv_block(2, 16, stride=2, kernel=4)
        self.to_28 = nn.Sequential(conv_block(16, 32, stride=2), Residual(32))
        self.to_14 = nn.Sequential(conv_block(32, 64, stride=2), Residual(64))
        self.to_7 = nn.Sequential(conv_block(64, 96, stride=2), Residual(96))
        self.position_28 = nn.Parameter(torch.randn(1, 32, 28, 28) * 0.1)
        self.position_14 = nn.Parameter(torch.randn(1, 64, 14, 14) * 0.1)
        self.merge_14 = Merge(96, 64)
        self.merge_28 = Merge(64, 32)
        self.head = nn.Conv2d(32, 4, 3, padding=1)

    def forward(self, image: Tensor) -> Tensor:
        at_28 = self.to_28(self.to_56(with_detail(image.mean(1, keepdim=True)))) + self.position_28
        at_14 = self.to_14(at_28) + self.position_14
        features = self.merge_28(self.merge_14(self.to_7(at_14), at_14), at_28)
        return functional.pixel_shuffle(self.head(features), 2).float()

    def lesson(self, original: Tensor, protected: Tensor) -> tuple[Tensor, Tensor]:
        """The restorer's own loss, and the share of the changes that it guesses."""
        truth = shading_of(protected - original)
        guess = self(torch.cat([protected.detach(), original[:_CLEAN_FACES]]))
        target = torch.cat([truth.detach(), torch.zeros_like(truth[:_CLEAN_FACES])])
        # No gradient passes through the guess: the generator would learn to dazzle the restorer.
        # Nor is a wrong guess rewarded, or the two would chase each other in circles.
        guessed = (guess[: len(truth)].detach() * truth).relu().mean()
        return functional.mse_loss(guess, target), guessed / (truth.detach().square().mean() + 1e-6)

    def restore(self, protected: Tensor) -> Tensor:
        """The faces, less the change that is guessed in them."""
        guess = functional.interpolate(self(protected), scale_factor=2.0, mode="bicubic")
        return protected - guess * _TYPICAL_CHANGE
