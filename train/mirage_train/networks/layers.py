"""Building blocks of the networks."""

from torch import Tensor, nn
from torch.nn import functional


class Relu(nn.Module):
    """ReLU. On a CPU, the gradient of a leaky ReLU with no leak is computed ten times faster."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.leaky_relu_(features, 0.0) if self.training else features.relu()


def conv_block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    """Convolution, batch norm and ReLU, which every runtime fuses into one kernel."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        Relu(),
    )


class Residual(nn.Module):
    """A convolution block added to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = conv_block(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.block(features)
        return result


class Deepening(nn.Module):
    """A residual block that starts as the identity, so it can be added to a trained network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.block = conv_block(channels, channels)
        self.out = nn.Conv2d(channels, channels, 1, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.out(self.block(features))
        return result


class Merge(nn.Module):
    """One step up a U-Net: coarse features join the skip of twice their resolution."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarse, fine, 1, bias=False)
        self.block = conv_block(fine, fine)

    def forward(self, coarse: Tensor, skip: Tensor) -> Tensor:
        merged: Tensor = self.block(
            skip + functional.interpolate(self.narrow(coarse), scale_factor=2.0)
        )
        return merged
