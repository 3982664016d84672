"""Turns a free change into light and shade in the face's own colours, with a faint tint."""

import torch
from torch import Tensor
from torch.nn import functional

_USUAL_CONTRAST = 16 / 255  # most faces have more
# In units of the shading's RMS. A stronger tint shows as blotches.
_MOST_TINT = 0.25
_PEAK, _BLUE_PEAK = 0.4, 0.12  # more blue would turn skin lilac
_SKIN_CHROMA = 0.05  # most skin is further from grey
_FLAT_VARIANCE = (12 / 255) ** 2


def as_shading(change: Tensor, tint: Tensor, image: Tensor, size: float) -> Tensor:
    """`change` has one channel, and `tint` half the resolution. The RMS is at most `size`."""
    half = functional.avg_pool2d(image, 2).contiguous()
    grey = half.mean(1, keepdim=True)
    colour = functional.avg_pool2d(half, 4)
    level = colour.mean(1, keepdim=True)
    change = change * _enlarged(_colour_of_light(half, grey, colour, level), 8)
    tint = tint * ((half - grey).abs().mean(1, keepdim=True) / _SKIN_CHROMA).clamp(max=1)
    change = change + _enlarged(_faint(tint) * _rms(change), 2)
    # Recognizers ignore contrast and people do not: a dim face needs less and would show more.
    detail = grey - _enlarged(level, 4)
    dimming = (_rms(detail[..., 16:52, 12:44]) / _USUAL_CONTRAST).clamp(0.6, 1.0)
    return change * (size * dimming / _rms(change))


def _faint(tint: Tensor) -> Tensor:
    """The tint in units of the shading's RMS, with no spot much stronger than the rest."""
    red_green, blue = (tint * (_MOST_TINT / (_rms(tint) + 0.1))).split([2, 1], dim=1)
    return torch.cat([red_green.clamp(-_PEAK, _PEAK), blue.clamp(-_PEAK, _BLUE_PEAK)], dim=1)


def _colour_of_light(image: Tensor, grey: Tensor, colour: Tensor, level: Tensor) -> Tensor:
    """How R, G and B follow the grey level nearby. Where nothing varies, the local hue.

    A lightened brow then turns to skin and not to grey. Glare has no hue, so it takes the face's.
    """
    product = _nearby(functional.avg_pool2d(image * grey, 4))
    covariance = product - _nearby(colour) * _nearby(level)
    below_white = 1.05 - colour[..., 6:11, 4:10].mean((2, 3), keepdim=True)  # of nose and cheeks
    toward_skin = below_white / below_white.mean(1, keepdim=True)
    hue, glare = (colour + 0.08) / (level + 0.08), ((level - 0.6) / 0.3).clamp(0, 1)
    slope = covariance + _FLAT_VARIANCE * (hue + glare * (toward_skin - hue))
    return (slope / slope.mean(1, keepdim=True)).clamp(0.5, 1.6)


def _nearby(cells: Tensor) -> Tensor:
    return functional.avg_pool2d(cells, 3, 1, 1, count_include_pad=False)


def _enlarged(images: Tensor, factor: float) -> Tensor:
    return functional.interpolate(images, scale_factor=float(factor), mode="bilinear")


def _rms(images: Tensor) -> Tensor:
    return torch.sqrt((images * images).mean((1, 2, 3), keepdim=True) + 1e-12)
