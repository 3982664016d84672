from functools import partial

import numpy as np
import pytest
import pywt
import torch
from pytorch_wavelets import DWTForward, DWTInverse

from mirage_train.networks.attention import AdaInCrossAttention, Cbam
from mirage_train.networks.generator import Generator
from mirage_train.networks.layers import Deepening, freeze_batch_norms
from mirage_train.networks.restorer import Restorer
from mirage_train.networks.shading import as_shading
from mirage_train.networks.wavelets import Haar
from mirage_train.optimizer import orthogonalised
from mirage_train.presets import PAPER, PRESETS, RELEASE

torch.manual_seed(0)
IMAGES = torch.rand(2, 3, 112, 112)
DARKER = -torch.ones(1, 1, 112, 112)
TINT = torch.tensor([1.0, -2, 1]).view(1, 3, 1, 1).expand(1, 3, 56, 56)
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
    generator = Generator(preset)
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


def test_release_has_a_set_size_and_keeps_grey_grey():
    dim, _ = Generator(RELEASE)(IMAGES / 20, Z)
    assert dim.square().mean().sqrt().item() * 255 == pytest.approx(
        0.6 * RELEASE.change_rms, rel=1e-3
    )
    change, _ = Generator(RELEASE)(IMAGES[:, :1].expand(-1, 3, -1, -1), Z)
    assert torch.allclose(
        change.square().mean((1, 2, 3)).sqrt() * 255, torch.tensor(RELEASE.change_rms)
    )
    torch.testing.assert_close(change[:, 0], change[:, 2])


@pytest.mark.parametrize(
    ("name", "part"), [("cross-attention", "low_band.attention"), ("cbam", "detail_bands")]
)
def test_an_ablated_part_plays_no_part(name, part):
    generator = Generator(PRESETS[f"paper-no-{name}"])
    generator(IMAGES, Z)[0].square().sum().backward()
    assert all(each.grad is None for each in generator.get_submodule(part).parameters())


def test_a_darkened_highlight_turns_to_skin_and_not_to_grey():
    image = torch.tensor([0.85, 0.62, 0.5]).view(1, 3, 1, 1).repeat(1, 1, 112, 112)
    image[..., 52:60, 52:60] = 0.95
    red, green, blue = as_shading(DARKER, 0 * TINT, image, 0.03)[0, :, 56, 56]
    assert blue < green < red < 0


def test_freezing_spares_only_a_block_that_has_not_been_trained():
    new, trained = blocks = torch.nn.Sequential(Deepening(3), Deepening(3))
    torch.nn.init.ones_(trained.out.weight)
    freeze_batch_norms(blocks)
    blocks(IMAGES)
    torch.testing.assert_close(new.block[1].running_mean, new.block[0](IMAGES).mean((0, 2, 3)))
    assert not trained.block[1].running_mean.any()


def test_a_tint_stays_faint_and_spares_grey_pictures():
    skin = torch.tensor([0.7, 0.5, 0.4]).view(1, 3, 1, 1).repeat(1, 1, 112, 112)
    plain, tinted = (as_shading(DARKER, gain * TINT, skin, 0.03) for gain in (0, 1000))
    assert 0.1 < (tinted - plain).norm() / plain.norm() < 0.26
    on_grey = as_shading(DARKER, 1000 * TINT, torch.full_like(skin, 0.5), 0.03)
    torch.testing.assert_close(on_grey[:, 0], on_grey[:, 1])


def test_the_restorer_learns_a_stamp_and_the_generator_is_told_so():
    restorer, faces = Restorer(), torch.full((2, 3, 112, 112), 0.5)
    stamp = torch.zeros_like(faces)
    stamp[..., 40:72, 40:72] = 0.1
    optimizer = torch.optim.Adam(restorer.parameters(), 2e-3)
    for _ in range(40):
        optimizer.zero_grad()
        loss, guessed = restorer.lesson(faces, faces + stamp.requires_grad_())
        loss.backward()
        optimizer.step()
    assert stamp.grad is None
    assert guessed > 0.6
    assert torch.autograd.grad(guessed, stamp)[0][..., 40:72, 40:72].mean() > 0


def test_muon_evens_out_singular_values():
    values = torch.linalg.svdvals(orthogonalised(torch.randn(90, 16) * torch.logspace(-1, 0, 16)))
    assert 0.6 < values.min() <= values.max() < 1.3
