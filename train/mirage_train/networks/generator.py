"""The MIRAGE generator: from an aligned face and a pseudo-identity z to a change of that face."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_sdk.keys import IDENTITY_SIZE
from mirage_train.networks.attention import AdaInCrossAttention, Cbam
from mirage_train.networks.fields import Fields, Looks
from mirage_train.networks.layers import Deepening, Merge, Residual, conv_block
from mirage_train.networks.shading import as_shading
from mirage_train.networks.wavelets import Haar

_BOTTLENECK = (24, 7, 7)
_BOTTLENECK_SIZE = 24 * 7 * 7
_SHADING_RMS = 7.8 / 255


@dataclass(frozen=True)
class GeneratorShape:
    """A generator's form, which is stored with its weights.

    `output` is "rgb" for the paper's free change, "fields" for the maps of `Fields`, or "shading"
    for the finished change that the `release` checkpoints of 0.4.0 give.
    """

    output: Literal["rgb", "fields", "shading"] = "rgb"
    cross_attention: bool = True  # without it, z plays no part
    cbam: bool = True
    looks: Looks | None = None

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "GeneratorShape":
        """The inverse of `dataclasses.asdict`."""
        return replace(cls(**stored), looks=stored["looks"] and Looks(**stored["looks"]))


class EdgeShifter(nn.Module):
    """A change to LL: free shading, plus the band's own derivatives, each times a predicted gain.

    Adding a derivative moves or reshapes an edge that is already there, which looks natural in
    either direction. A free change tends to draw new lines instead.
    """

    derivatives: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        blur, slope, bend = (
            torch.tensor([[1, 4, 6, 4, 1], [-2, -4, 0, 4, 2], [2, 0, -4, 0, 2]]) / 16
        )
        pairs = (blur, slope), (slope, blur), (blur, bend), (bend, blur), (slope, slope)
        kernels = torch.stack([torch.outer(*pair) for pair in pairs])[:, None]
        self.register_buffer("derivatives", kernels, persistent=False)
        self.gains = nn.Conv2d(channels, 3 + len(pairs), 3, padding=1, bias=False)

    def forward(self, features: Tensor, band: Tensor) -> Tensor:
        gains: Tensor = self.gains(features).contiguous()
        edges = functional.conv2d(band.mean(1, keepdim=True), self.derivatives, padding=2)
        return 0.03 * gains[:, :3] + (gains[:, 3:] * edges.contiguous()).sum(1, keepdim=True)


class LowBand(nn.Module):
    """A U-Net on LL, with the cross-attention at its bottom."""

    def __init__(self, uses_z: bool) -> None:
        super().__init__()
        self._uses_z = uses_z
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
        self.head = EdgeShifter(16)
        self.deeper_14 = Deepening(64)
        self.deeper_7 = nn.Sequential(Deepening(96), Deepening(96))
        self.deeper_bottom = Deepening(96)
        self.deeper_up_14 = Deepening(64)

    def encode(self, band: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Features at each resolution, and last a code for whose face this is."""
        at_56 = self.to_56(band.contiguous(memory_format=_layout()) - 1)
        at_28 = self.to_28(at_56) + self.position_28
        at_14 = self.deeper_14(self.to_14(at_28) + self.position_14)
        at_7 = self.deeper_7(self.to_7(at_14))
        return at_56, at_28, at_14, at_7, self.to_code(at_7)

    def forward(self, band: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The change to the band, the face's code, and features for the mask and the tint."""
        at_56, at_28, at_14, at_7, code = self.encode(band)
        if self._uses_z:
            # code * z averages to zero over faces and over keys: it is nobody's common stamp.
            steering = self.from_code(torch.cat([code, code * z], dim=1))
            at_7 = self.attention(at_7, z, code.detach()) + 2 * steering
        features = self.deeper_up_14(self.up_14(self.merge_14(self.deeper_bottom(at_7), at_14)))
        features = self.up_28(self.merge_28(features, at_28))
        return self.head(self.merge_56(features, at_56), band), code, at_14, features


class Refiner(nn.Module):
    """A light U-Net on the coarse result and the original, which restores full resolution."""

    blur: Tensor

    def __init__(self, in_colour: bool) -> None:
        super().__init__()
        self._in_colour = in_colour
        self.to_56 = conv_block(6, 16, stride=2, kernel=4)
        self.to_28 = conv_block(16, 32, stride=2)
        self.merge = Merge(32, 16)
        self.head = nn.Conv2d(16, 12, 1, bias=False)
        taps = torch.tensor([0.25, 0.5, 0.25])
        self.register_buffer(
            "blur", torch.outer(taps, taps).repeat(3 if in_colour else 1, 1, 1, 1), persistent=False
        )

    def forward(self, coarse: Tensor, image: Tensor) -> Tensor:
        """The refined change, from the coarse change and the image."""
        at_56 = self.to_56(torch.cat([coarse * 8, image - 0.5], dim=1))
        detail = self.head(self.merge(self.to_28(at_56), at_56))
        if not self._in_colour:  # one channel is three times as cheap to enlarge
            coarse, detail = (
                coarse.contiguous().mean(1, keepdim=True),
                detail.unflatten(1, (3, 4)).mean(1),
            )
        # A change to LL alone comes out of the IDWT in 2x2 blocks.
        smooth = functional.conv2d(coarse, self.blur, padding=1, groups=len(self.blur))
        return smooth + 0.01 * functional.pixel_shuffle(detail, 2)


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


class Tint(nn.Module):
    """A change of colour at half resolution, whose R, G and B sum to zero. It starts as none."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(32, 12, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, features: Tensor) -> Tensor:
        rgb = functional.pixel_shuffle(self.head(features), 2).contiguous()
        return functional.avg_pool2d(rgb - rgb.mean(1, keepdim=True), 3, 1, 1)


class Flow(nn.Module):
    """The flow's free maps: the move that would mimic the shading, and a learnt correction."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(32, 2, 3, padding=1, bias=False)
        nn.init.zeros_(self.head.weight)

    def forward(self, features: Tensor, shading: Tensor, slopes: Tensor) -> Tensor:
        correction = functional.interpolate(self.head(features).float(), scale_factor=4.0)
        return shading * slopes * 10 + 0.1 * correction


class Generator(nn.Module):
    """Takes Nx3x112x112 RGB in 0..1 and Nx128 z, and gives an Nx3x112x112 change or its maps."""

    def __init__(self, shape: GeneratorShape) -> None:
        super().__init__()
        self.shape = shape
        self.haar = Haar()
        self.low_band = LowBand(shape.cross_attention)
        self.detail_bands = nn.ModuleList(Cbam() for _ in range(3))
        self.refiner = Refiner(in_colour=shape.output == "rgb")
        self.mask = Mask()
        if shape.looks is None:
            self.tint = Tint()
        else:
            self.flow, self.fields = Flow(), Fields(shape.looks)

    def code(self, image: Tensor) -> Tensor:
        """Whose face this is, at a tenth of the cost of a whole training step."""
        return self.low_band.encode(self.haar.split(image)[0])[-1]

    def forward(self, image: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """The float32 output, and the face's code, which only training uses."""
        low, *details = self.haar.split(image)
        low, code, encoded, decoded = self.low_band(low, z)
        # The IDWT is linear, so changes are carried in place of images: FP16 then keeps them exact.
        details = [
            cbam(band) - band if self.shape.cbam else torch.zeros_like(band)
            for cbam, band in zip(self.detail_bands, details, strict=True)
        ]
        refined = self.refiner(self.haar.join([low, *details]), image)
        # Adding this is the paper's blend: M * (image + refined) + (1 - M) * image.
        mask = self.mask(encoded)
        change = (mask * refined).float().contiguous()
        if self.shape.output == "shading":
            tint = (self.tint(decoded) * functional.avg_pool2d(mask, 2)).float().contiguous()
            return as_shading(change, tint, image.float(), _SHADING_RMS), code
        return (change if self.shape.output == "rgb" else self._maps(change, image, decoded)), code

    def _maps(self, shading: Tensor, image: Tensor, features: Tensor) -> Tensor:
        grey, slope = image.float().mean(1, keepdim=True), self.fields.slope
        shading = shading / torch.sqrt((shading * shading).mean((2, 3), keepdim=True) + 1e-12)
        flow = self.flow(features, shading, torch.cat([grey @ slope.T, slope @ grey], 1).float())
        with torch.autocast(image.device.type, enabled=False):
            return self.fields.shaped(torch.cat([flow, shading], 1).contiguous())

    def changed(self, image: Tensor, output: Tensor) -> Tensor:
        """The image with this generator's output applied, unclipped."""
        if self.shape.output != "fields":
            return image + output
        canvas = self.fields.canvas(image)
        return self.fields.changed(canvas, self.fields.motion(canvas, output))


def _layout() -> torch.memory_format:
    return torch.contiguous_format if torch.compiler.is_exporting() else torch.channels_last
