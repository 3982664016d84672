"""Loss terms. Images are NxCxHxW in 0..1, and each loss is a mean over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mirage_sdk.evaluation.quality import ssim_map

# For LL, LH, HL and HH, as published.
BAND_WEIGHTS = (1.5, 0.5, 0.5, 0.3)
BAND_MARGINS = (0.7, 0.3, 0.3, 0.2)
FOCAL_GAMMA = 2


def _filter(image: Tensor, taps: Tensor) -> Tensor:
    """Filter rows and columns without padding. Banded matrices beat a thin convolution on CPU."""

    def banded(size: int) -> Tensor:
        rows = size - len(taps) + 1
        return functional.pad(taps, (0, rows)).repeat(rows)[: rows * size].view(rows, size)

    with torch.autocast(image.device.type, enabled=False):  # BF16 would round faint marks away
        return banded(image.shape[-2]) @ image @ banded(image.shape[-1]).T


def box_blur(image: Tensor, size: int) -> Tensor:
    """The mean of each size x size neighbourhood, with the edge repeated."""
    padded = functional.pad(image, (size // 2,) * 4, mode="replicate")
    return _filter(padded, image.new_full((size,), 1 / size))


def softened(image: Tensor, spill: float) -> Tensor:
    """The image with `spill` of each pixel moved to each neighbour, as by resampling it."""
    padded = functional.pad(image, (1,) * 4, mode="replicate")
    return _filter(padded, image.new_tensor([spill, 1 - 2 * spill, spill]))


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """SSIM of each pair of images (Wang et al. 2004): 11 Gaussian taps, sigma 1.5."""
    taps = (-(torch.arange(-5, 6).to(first) ** 2) / (2 * 1.5**2)).softmax(0)
    index: Tensor = ssim_map(first, second, lambda image: _filter(image, taps))
    return index.mean((1, 2, 3))


def band_margin(original: Sequence[Tensor], protected: Sequence[Tensor]) -> Tensor:
    """FAC's first half: each band's NxD embedding must move by at least its margin."""
    terms = [
        weight * (margin - (1 - functional.cosine_similarity(before, after))).relu().mean()
        for weight, margin, before, after in zip(
            BAND_WEIGHTS, BAND_MARGINS, original, protected, strict=True
        )
    ]
    return torch.stack(terms).sum()


def band_focal(original: Sequence[Tensor], protected: Sequence[Tensor]) -> Tensor:
    """FAC's second half: detail bands must stay, above all where SSIM says that they have not."""
    terms = [
        ((1 - ssim(before, after)) ** FOCAL_GAMMA * (before - after).flatten(1).norm(dim=1)).mean()
        for before, after in zip(original, protected, strict=True)
    ]
    return torch.stack(terms).sum()


def attribute(original: Tensor, protected: Tensor) -> Tensor:
    """The distance between pooled, unit-length ImageNet features."""
    before, after = (functional.normalize(each.mean((2, 3))) for each in (original, protected))
    distances: Tensor = (before - after).norm(dim=1)
    return distances.mean()


def reconstruction(original: Tensor, protected: Tensor) -> Tensor:
    """L1 plus L2."""
    return functional.l1_loss(protected, original) + functional.mse_loss(protected, original)


def perceptual(original: Sequence[Tensor], protected: Sequence[Tensor]) -> Tensor:
    """The L1 distance between VGG features, averaged over scales."""
    pairs = zip(original, protected, strict=True)
    return torch.stack([functional.l1_loss(after, before) for before, after in pairs]).mean()


def relativistic(favoured: Tensor, other: Tensor) -> Tensor:
    """The PatchGAN loss of the side that wants `favoured` patches to score above `other`."""
    return functional.softplus(other - favoured).mean()


def likeness(changes: Tensor) -> Tensor:
    """The mean squared cosine between the changes of different faces."""
    unit, count = functional.normalize(changes.flatten(1)), len(changes)
    return (unit @ unit.T).triu(1).square().sum() * 2 / (count * (count - 1))
