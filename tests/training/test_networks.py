from functools import partial

import numpy as np
import pytest
import pywt
import torch
from pytorch_wavelets import DWTForward, DWTInverse

from mirage_train.networks.attention import AdaInCrossAttention, Cbam
from mirage_train.networks.generator import Generator
from mirage_train.networks.wavelets import Haar
from mirage_train.optimizer import orthogonalised
from mirage_train.presets import PAPER, PRESETS, RELEASE

torch.manual_seed(0)
IMAGES = torch.rand(2, 3, 112, 112)
Z = torch.randn(2, 128).sign()


def test_haar_matches_pytorch_wavelets_and_pywavelets():
    bands = Haar().split(IMAGES)
    low, (details,) = DWTForward(J=1, wave="haar")(IMAGES)
    torch.testing.assert_close(bands, [low, *details.unbind(2)])
    low, details = pywt.dwt2(IMAGES.numpy(), "haar")
    assert np.allclose(torch.stack(bands), [low, *details], atol=1e-6)


def test_the_inverse_matches_and_reconstructs_perfectly():
    bands = list(torch.randn(4, 2, 3, 8, 10))
    expected = DWTInverse(wave="haar")((bands[0], [torch.stack(bands[1:], 2)]))
    torch.testing.assert_close(Haar().join(bands), expected)
    torch.testing.assert_close(Haar().join(Haar().split(IMAGES)), IMAGES)
    torch.testing.assert_close(sum(Haar().band_images(IMAGES)) - 1.5, IMAGES)


def test_cross_attention_takes_its_statistics_from_z():
    attention, features = (
        partial(AdaInCrossAttention(8), code=torch.randn(2, 128)),
        torch.randn(2, 8, 7, 7) * 5,
    )
    torch.testing.assert_close(
        attention(features * 3 + 2, Z), attention(features, Z), atol=1e-2, rtol=0
    )
    assert (attention(features, Z) - attention(features, -Z)).abs().mean() > 0.05


def test_cbam_only_rescales():
    cbam = Cbam()
    torch.testing.assert_close(cbam(IMAGES), IMAGES)
    for parameter in cbam.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    gain = cbam(IMAGES + 1) / (IMAGES + 1)
    assert gain.min() > 0
    assert gain.std((2, 3)).min() > 0


@pytest.mark.parametrize("preset", [PAPER, RELEASE])
def test_every_part_shapes_a_change_that_ends_inside_the_crop(preset):
    generator = Generator(preset.shape)
    change, _ = generator(IMAGES, Z)
    assert not change[..., [0, -1]].any()
    assert not change[..., [0, -1], :].any()
    (change * torch.randn_like(change)).sum().backward()
    for part in (
        generator.low_band.attention,
        *generator.detail_bands,
        generator.refiner,
        generator.mask,
    ):
        assert any(parameter.grad.any() for parameter in part.parameters())


def test_release_gives_smooth_maps_of_unit_size():
    generator = Generator(RELEASE.shape)
    maps, _ = generator(IMAGES, Z)
    torch.testing.assert_close(generator.fields.rms(maps), torch.ones(2, 3, 1, 1))
    assert maps[:, :2].diff(dim=3).std() < 0.4  # unsmoothed, it would be about 1.4


@pytest.mark.parametrize(
    ("name", "part"), [("cross-attention", "low_band.attention"), ("cbam", "detail_bands")]
)
def test_an_ablated_part_plays_no_part(name, part):
    generator = Generator(PRESETS[f"paper-no-{name}"].shape)
    generator(IMAGES, Z)[0].square().sum().backward()
    assert all(each.grad is None for each in generator.get_submodule(part).parameters())


def test_muon_evens_out_singular_values():
    values = torch.linalg.svdvals(orthogonalised(torch.randn(90, 16) * torch.logspace(-1, 0, 16)))
    assert 0.6 < values.min() <= values.max() < 1.3
