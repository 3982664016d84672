"""Turns a free change into light and shade of a set size, in the face's own colours."""

import torch
from torch import Tensor
from torch.nn import functional

_USUAL_CONTRAST = 16 / 255  # most faces have more
_FLAT_VARIANCE = (12 / 255) ** 2


def as_shading(change: Tensor, image: Tensor, size: float) -> Tensor:
    """`change` has one channel and `image` three. The result has an RMS of at most `size`."""
    half = functional.avg_pool2d(image, 2).contiguous()
    grey = half.mean(1, keepdim=True)
    colour = functional.avg_pool2d(half, 4)
    level = colour.mean(1, keepdim=True)
    change = change * _enlarged(_colour_of_light(half, grey, colour, level), 8)
    # Recognizers ignore contrast and people do not: a dim face needs less and would show more.
    detail = grey - _enlarged(level, 4)
    dimming = (_rms(detail[..., 16:52, 12:44]) / _USUAL_CONTRAST).clamp(0.6, 1.0)
    return change * (size * dimming / _rms(change))


def _colour_of_light(image: Tensor, grey: Tensor, colour: Tensor, level: Tensor) -> Tensor:
    """How R, G and B follow the grey level nearby. Where nothing varies, the local hue.

    A darkened highlight then turns to skin and not to grey, and so does a lightened brow.
    """
    product = _nearby(functional.avg_pool2d(image * grey, 4))
    covariance = product - _nearby(colour) * _nearby(level)
    slope = covariance + _FLAT_VARIANCE * (colour + 0.08) / (level + 0.08)
    return (slope / slope.mean(1, keepdim=True)).clamp(0.5, 1.6)


def _nearby(cells: Tensor) -> Tensor:
    return functional.avg_pool2d(cells, 3, 1, 1, count_include_pad=False)


def _enlarged(images: Tensor, factor: float) -> Tensor:
    return functional.interpolate(images, scale_factor=float(factor), mode="bilinear")


def _rms(images: Tensor) -> Tensor:
    return torch.sqrt((images * images).mean((1, 2, 3), keepdim=True) + 1e-12)
