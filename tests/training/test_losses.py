"""Each loss against a value worked out by hand or by another library."""

import math

import numpy as np
import pytest
import torch
from scipy.ndimage import uniform_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from mirage_sdk.evaluation import quality
from mirage_train.objectives import losses
from mirage_train.tasks.detector import heat_map_loss, known_l1

torch.manual_seed(0)
A = torch.rand(2, 3, 24, 20)
B = (A + torch.randn_like(A) * 0.2).clamp(0, 1)


def reference_ssim(first, second, peak=1, axis=0):
    settings = {"gaussian_weights": True, "use_sample_covariance": False}
    return structural_similarity(
        np.array(first), np.array(second), data_range=peak, channel_axis=axis, **settings
    )


def test_ssim_and_psnr():
    assert losses.ssim(A, B).tolist() == pytest.approx(
        list(map(reference_ssim, A.numpy(), B.numpy())), abs=1e-4
    )
    first, second = ((x[0].permute(1, 2, 0) * 255).byte().numpy() for x in (A, B))
    assert quality.ssim(first, second) == pytest.approx(reference_ssim(first, second, 255, 2))
    assert quality.psnr(first, second) == pytest.approx(peak_signal_noise_ratio(first, second))


def test_band_margin():
    def turned(cosine):
        return torch.tensor([[cosine, math.sqrt(1 - cosine**2)]]) * 3

    same = [turned(1)] * 4
    assert losses.band_margin(same, same) == pytest.approx(1.5 * 0.7 + 0.5 * 0.3 * 2 + 0.3 * 0.2)
    # Distances 0.5, 0.1, 1 and 0.15 fall short of their margins by 0.2, 0.2, 0 and 0.05.
    moved = [turned(cosine) for cosine in (0.5, 0.9, 0, 0.85)]
    assert losses.band_margin(same, moved) == pytest.approx(0.3 + 0.1 + 0.015, abs=1e-6)


def test_band_focal():
    each = [
        (1 - reference_ssim(a, b)) ** 2 * np.linalg.norm(a - b)
        for a, b in zip(A.numpy(), B.numpy(), strict=True)
    ]
    assert losses.band_focal([A, A, A], [B, A, B]) == pytest.approx(2 * np.mean(each), rel=1e-3)


def test_attribute():
    first, second = torch.tensor([[3.0, 4.0], [8.0, 6.0]])[:, None, :, None, None]
    assert losses.attribute(first, second) == pytest.approx(math.hypot(0.2, 0.2))


def test_reconstruction_and_perceptual():
    assert losses.reconstruction(A, A - 0.1) == pytest.approx(0.1 + 0.01)
    assert losses.perceptual([A, B], [A + 1, B - 3]) == pytest.approx(2)


def test_relativistic():
    assert losses.relativistic(A, A) == pytest.approx(math.log(2))
    assert losses.relativistic(A + 2, A) == pytest.approx(math.log(1 + math.exp(-2)))


def test_box_blur():
    assert np.allclose(
        losses.box_blur(A, 5), uniform_filter(A.numpy(), (1, 1, 5, 5), mode="nearest"), atol=1e-6
    )


def test_likeness_and_shared_pattern():
    changes = torch.tensor([[2.0, 0], [0, 2], [0, -2]])
    assert losses.likeness(changes) == pytest.approx(1 / 3)
    assert quality.shared_pattern(changes[:2].numpy()) == pytest.approx(0.5)


def test_detector_losses():
    heat = torch.tensor([1, 0.5, 0, -1])
    assert heat_map_loss(torch.zeros(4), heat) == pytest.approx(math.log(2) / 4 * (2 + 0.5**4))
    assert known_l1(torch.zeros(3), torch.tensor([1, math.nan, -3])) == 2


def test_mixed_precision_leaves_filters_exact():
    with torch.autocast("cpu", torch.bfloat16):
        blurred = losses.box_blur(A, 5)
    assert torch.equal(blurred, losses.box_blur(A, 5))


def test_softening_spreads_a_pixel_and_keeps_its_sum():
    image = torch.zeros(1, 1, 3, 3)
    image[..., 1, 1] = 16
    assert losses.softened(image, 0.25)[0, 0].tolist() == [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
