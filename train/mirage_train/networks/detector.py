"""The face detector: a scanner proposes faces, and a locator checks each and places landmarks.

Both read grey uint8 images, so infrared and monochrome cameras work and colour order is moot.
"""

import torch
from torch import Tensor, nn

from mirage_sdk.detection.outputs import LOCATOR_OUTPUTS, SCANNER_CHANNELS
from mirage_train.networks.layers import Deepening, Merge, Residual, conv_block


class Scanner(nn.Module):
    """Nx1xHxW to Nx5x(H/8)x(W/8): a centre heat map with size and roll, for 10 to 64 px faces."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            conv_block(1, 16, stride=4, kernel=6),
            conv_block(16, 16),
            conv_block(16, 32, stride=2),
            Residual(32),
        )
        self.coarse = nn.Sequential(conv_block(32, 48, stride=2), Residual(48), Residual(48))
        self.merge = Merge(48, 32)
        self.head = nn.Conv2d(32, SCANNER_CHANNELS, 1)
        self.head.state_dict()["bias"][0] = -4  # nearly every cell is background

    def forward(self, grey: Tensor) -> Tensor:
        # No scaling: the first batch norm does it, and a pass over the frame is saved.
        fine = self.fine(grey.to(self.head.weight.dtype))
        maps: Tensor = self.head(self.merge(self.coarse(fine), fine))
        return maps.float()


class Locator(nn.Module):
    """Nx1x48x48 to Nx15: whether the crop is an upright face, its box and its landmarks."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_block(1, 16, stride=2, kernel=4),
            conv_block(16, 32, stride=2),
            Residual(32),
            conv_block(32, 64, stride=2),
            Residual(64),
            conv_block(64, 64, stride=2),
            nn.Flatten(),
            nn.Linear(64 * 3 * 3, 128),
            nn.ReLU(inplace=True),
        )
        self.head = nn.Linear(128, LOCATOR_OUTPUTS)
        self.deeper_6 = nn.Sequential(Deepening(64), Deepening(64))

    def forward(self, grey: Tensor) -> Tensor:
        centred = grey.float() - grey.float().mean((2, 3), keepdim=True)
        levelled = centred / torch.sqrt((centred * centred).mean((2, 3), keepdim=True) + 16)
        features, layers = levelled.to(self.head.weight.dtype), list(self.body)
        for layer in (*layers[:5], self.deeper_6, *layers[5:]):
            features = layer(features)
        outputs: Tensor = self.head(features)
        return outputs.float()


class Detector(nn.Module):
    """Both stages, which are trained and stored together."""

    def __init__(self) -> None:
        super().__init__()
        self.scanner = Scanner()
        self.locator = Locator()
