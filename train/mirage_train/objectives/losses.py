"""Loss terms. Images are NxCxHxW in 0..1, and each loss is a mean over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mirage_sdk.evaluation.quality import ssim_map
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, CROP_SIZE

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


def change_cosines(changes: Tensor) -> Tensor:
    """The NxN cosines between changes."""
    unit = functional.normalize(changes.flatten(1))
    return unit @ unit.T


def expression(change: Tensor) -> Tensor:
    """The share of the change's energy that falls on eyes, nose and mouth, where people look."""
    eyes, mouth = CROP_LANDMARKS[:2].tolist(), CROP_LANDMARKS[3:].mean(axis=0).tolist()
    nose = (CROP_LANDMARKS[2] - (0, 2)).tolist()
    features = (eyes[0], 9, 5, 1), (eyes[1], 9, 5, 1), (mouth, 25, 11, 1.6), (nose, 14, 13, 1.6)
    axis = torch.arange(CROP_SIZE).to(change)
    weights = sum(
        weight * torch.exp(-(((axis - x) / width) ** 2 + ((axis[:, None] - y) / height) ** 2))
        for (x, y), width, height, weight in features
    )
    energy = change.square().sum(1)
    return ((energy * weights).sum((1, 2)) / energy.sum((1, 2))).mean()


def peaks(change: Tensor) -> Tensor:
    """The share of the change's energy in its strongest strokes, above all the light ones.

    They can wipe out a brow at 112 px, but in a large photo its hairs stay behind as a ghost.
    """
    grey = change.mean(1)
    excess = (grey - 26 / 255).relu().square() + 0.5 * (-grey - 30 / 255).relu().square()
    return excess.mean() / grey.square().mean()


def visibility(image: Tensor, change: Tensor) -> Tensor:
    """The change's squared gradient, relative to the local detail that would hide it."""
    grey, change = image.mean(1, keepdim=True), change.mean(1, keepdim=True)
    detail = box_blur((grey - box_blur(grey, 5)) ** 2, 5)[..., 1:, 1:]
    gradient = change.diff(dim=2)[..., 1:] ** 2 + change.diff(dim=3)[..., 1:, :] ** 2
    return (gradient / (detail + 1e-4)).mean()


def marks(image: Tensor, change: Tensor) -> Tensor:
    """The energy of dark lines and spots that have nothing as dark nearby in the original.

    A brow or a fold may move a little, but a line on bare skin looks like dirt. Below the eyes
    it looks like a second nostril or lip, so it counts for more. Brows would only turn to smudges.
    """

    def depth(rgb: Tensor) -> Tensor:
        half = functional.avg_pool2d(rgb.mean(1, keepdim=True), 2)
        return box_blur(half, 7) - softened(half, 0.2)

    allowed = functional.max_pool2d(depth(image).relu(), 3, 1, 1)
    excess = (depth(image + change) - allowed).relu()
    below_eyes = ((torch.arange(0, CROP_SIZE, 2).to(change)[:, None] - 58) / 6).clamp(0, 1)
    return (excess.square() * (1 + 15 * below_eyes)).mean() / change.detach().square().mean()
