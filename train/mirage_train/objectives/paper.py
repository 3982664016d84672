"""The unweighted terms of the published objective, the PatchGAN's aside."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mirage_train.networks.surrogate import Surrogate
from mirage_train.networks.vgg import Vgg
from mirage_train.networks.wavelets import Haar
from mirage_train.objectives import losses


class PaperObjective(nn.Module):
    """FAC, attribute, reconstruction and perceptual terms."""

    def __init__(self, surrogates: Sequence[Surrogate], vgg: Vgg) -> None:
        super().__init__()
        self.surrogates, self.vgg, self.haar = nn.ModuleList(surrogates), vgg, Haar()

    def forward(self, original: Tensor, protected: Tensor, turn: int) -> dict[str, Tensor]:
        """Crops are Nx3x112x112 RGB in 0..1, and `turn` picks the surrogate."""
        pair, surrogate = (original, protected), self.surrogates[turn]
        embeddings = [surrogate(torch.cat(self.haar.band_images(each))).chunk(4) for each in pair]
        before, after = (self.vgg(each) for each in pair)
        with torch.autocast(original.device.type, enabled=False):  # SSIM needs precision
            focal = losses.band_focal(*(self.haar.split(each)[1:] for each in pair))
        return {
            "fac": losses.band_margin(*embeddings) + focal,
            "attribute": losses.attribute(before[-1], after[-1]),
            "reconstruction": losses.reconstruction(*pair),
            "perceptual": losses.perceptual(before, after),
        }
