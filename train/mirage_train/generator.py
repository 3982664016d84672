"""The MIRAGE generator: from an aligned face and a pseudo-identity z to a change of that face."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.geometry import CROP_SIZE
from mirage_sdk.keys import IDENTITY_SIZE
from mirage_train.attention import AdaInCrossAttention, Cbam
from mirage_train.layers import Merge, Residual, conv_block
from mirage_train.presets import Preset
from mirage_train.wavelets import Haar

_BOTTLENECK = (24, 7, 7)
_BOTTLENECK_SIZE = 24 * 7 * 7


class LowBand(nn.Module):
    """A U-Net on LL, with the cross-attention at its bottom."""

    def __init__(self) -> None:
        super().__init__()
        self.to_56 = conv_block(3, 16)
        self.to_28 = nn.Sequential(conv_block(16, 32, stride=2), Residual(32))
        self.to_14 = nn.Sequential(conv_block(32, 64, stride=2), Residual(64))
        self.to_7 = nn.Sequential(conv_block(64, 96, stride=2), Residual(96))
        # Faces are aligned, so it helps each layer to know where it is.
        self.position_28 = nn.Parameter(torch.randn(1, 32, 28, 28) * 0.1)
        self.position_14 = nn.Parameter(torch.randn(1, 64, 14, 14) * 0.1)
        self.to_code = nn.Sequential(
            conv_block(96, _BOTTLENECK[0], kernel=1),
            nn.Flatten(),
            nn.Linear(_BOTTLENECK_SIZE, IDENTITY_SIZE, bias=False),
            nn.BatchNorm1d(IDENTITY_SIZE, momentum=0.02, affine=False),
        )
        self.from_code = nn.Sequential(
            nn.Linear(2 * IDENTITY_SIZE, _BOTTLENECK_SIZE, bias=False),
            nn.Unflatten(1, _BOTTLENECK),
            nn.Conv2d(_BOTTLENECK[0], 96, 3, padding=1),
        )
        self.attention = AdaInCrossAttention(96)
        self.up_14 = Residual(64)
        self.merge_14 = Merge(96, 64)
        self.merge_28 = Merge(64, 32)
        self.up_28 = Residual(32)
        self.merge_56 = Merge(32, 16)
        self.head = nn.Conv2d(16, 3, 3, padding=1, bias=False)

    def forward(self, band: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new band, a code for whose face this is, and features for the mask."""
        at_56 = self.to_56(band - 1)
        at_28 = self.to_28(at_56) + self.position_28
        at_14 = self.to_14(at_28) + self.position_14
        at_7 = self.to_7(at_14)
        code = self.to_code(at_7)
        # code * z averages to zero over faces and over keys: it is nobody's common stamp.
        steering = self.from_code(torch.cat([code, code * z], dim=1))
        features = self.up_14(self.merge_14(self.attention(at_7, z) + 2 * steering, at_14))
        features = self.merge_56(self.up_28(self.merge_28(features, at_28)), at_56)
        return band + 0.1 * self.head(features), code, at_14


class Refiner(nn.Module):
    """A light U-Net on the coarse result and the original, which restores full resolution."""

    def __init__(self) -> None:
        super().__init__()
        self.to_56 = conv_block(6, 16, stride=2, kernel=4)
        self.to_28 = conv_block(16, 32, stride=2)
        self.merge = Merge(32, 16)
        self.head = nn.Conv2d(16, 12, 1, bias=False)

    def forward(self, coarse: Tensor, image: Tensor) -> Tensor:
        # The same information as the plain pair, but the faint change is not lost in the image.
        at_56 = self.to_56(torch.cat([(coarse - image) * 8, image - 0.5], dim=1))
        detail = self.head(self.merge(self.to_28(at_56), at_56))
        return coarse + 0.02 * functional.pixel_shuffle(detail, 2)


class Mask(nn.Module):
    """The soft face mask. It is zero at the crop's edge, so a pasted change leaves no seam."""

    feather: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_block(64, 16, kernel=1), nn.Conv2d(16, 1, 3, padding=1))
        axis = torch.linspace(-1, 1, CROP_SIZE).abs()
        radius = (axis**3 + axis[:, None] ** 3) ** (1 / 3)
        ramp = ((0.98 - radius) / 0.2).clamp(0, 1)
        self.register_buffer("feather", ramp * ramp * (3 - 2 * ramp), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        mask = (self.body(features) + 1).sigmoid()
        return functional.interpolate(mask, scale_factor=8.0, mode="bilinear") * self.feather


class Generator(nn.Module):
    """Takes Nx3x112x112 RGB in 0..1 and Nx128 z. The protected face is the image plus the change."""

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.preset = preset
        self.haar = Haar()
        self.low_band = LowBand()
        self.detail_bands = nn.ModuleList(Cbam() for _ in range(3))
        self.refiner = Refiner()
        self.mask = Mask()

    def forward(self, image: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The float32 change at strength 1, and the face's code, which only training uses."""
        low, *details = self.haar.split(image)
        low, code, features = self.low_band(low.contiguous(memory_format=_layout(image)), z)
        details = [cbam(band) for cbam, band in zip(self.detail_bands, details, strict=True)]
        refined = self.refiner(self.haar.join([low, *details]), image)
        # The paper's blend, M * refined + (1 - M) * image, less the image.
        change = (self.mask(features) * (refined - image)).float().contiguous()
        if self.preset.shading_only:
            colour = image.float().contiguous() + 0.08
            change = change.mean(1, keepdim=True) / colour.mean(1, keepdim=True) * colour
        if self.preset.change_rms is not None:
            rms = torch.sqrt((change * change).mean((1, 2, 3), keepdim=True) + 1e-12)
            change = change * (self.preset.change_rms / 255 / rms)
        return change, code


def _layout(image: Tensor) -> torch.memory_format:
    return torch.contiguous_format if torch.compiler.is_exporting() else torch.channels_last
