"""The one-level Haar transform and its inverse, as grouped convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_SIGNS = ((1, 1, 1, 1), (1, 1, -1, -1), (1, -1, 1, -1), (1, -1, -1, 1))


class Haar(nn.Module):
    """Between an Nx3xHxW image and its four Nx3x(H/2)x(W/2) bands, LL, LH, HL and HH."""

    kernels: Tensor

    def __init__(self) -> None:
        super().__init__()
        kernels = torch.tensor(_SIGNS).repeat(3, 1).view(12, 1, 2, 2) / 2
        self.register_buffer("kernels", kernels, persistent=False)

    def split(self, image: Tensor) -> list[Tensor]:
        """The DWT."""
        bands = functional.conv2d(image, self.kernels, stride=2, groups=3)
        return [bands[:, band::4] for band in range(4)]

    def join(self, bands: list[Tensor]) -> Tensor:
        """The IDWT. The Haar matrix is its own inverse, and this avoids a slow ConvTranspose."""
        interleaved = torch.stack(bands, dim=2).flatten(1, 2)
        corners = functional.conv2d(interleaved, self.kernels.reshape(12, 4, 1, 1), groups=3)
        return functional.pixel_shuffle(corners, 2)

    def band_images(self, image: Tensor) -> list[Tensor]:
        """The image rebuilt from each band alone. Detail bands sit on mid-grey."""
        bands = self.split(image)
        nothing = torch.zeros_like(bands[0])
        alone = [
            self.join([bands[i] if i == kept else nothing for i in range(4)]) for kept in range(4)
        ]
        return [alone[0], *(detail + 0.5 for detail in alone[1:])]
