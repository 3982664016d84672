"""What a change may look like: three maps of unit size, and the flow and gain that they stand for.

The generator's training and the refining step both go through this one definition. Filters are
banded matrices, which run faster than thin convolutions and whose gradient is a transpose.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mirage_sdk.imaging.geometry import CROP_LANDMARKS, CROP_SIZE

_AXIS = torch.arange(CROP_SIZE, dtype=torch.float32)


@dataclass(frozen=True)
class Looks:
    """The limits that keep a change natural. Lengths are in the crop's pixels."""

    flow_size: float = 0.28  # RMS
    flow_sigma: float = 5.0  # finer flows make brows and outlines wavy
    flow_peak: float = 3.0  # in units of the RMS
    flow_on_features: float = 0.35  # moving eyes and mouth changes the expression
    flow_symmetry: float = 0.7  # a lopsided face is noticed at once
    gain_size: float = 0.055
    gain_sigma: float = 1.0
    gain_peak: float = 2.5
    gain_on_smooth_skin: float = 0.2  # more mottles cheeks and foreheads
    gain_in_glare: float = 0.5
    contrast_sigma: float = 2.0  # a tighter mask spares a few halos, and costs much protection
    full_contrast: float = 0.08  # the local contrast that hides the whole gain
    warmth: tuple[float, float, float] = (0.8, 1.06, 1.14)  # so that shade reddens and is not grey
    inner_face: tuple[float, float] = (44, 48)  # half its width and height; the outline stays still
    gain_face: tuple[float, float] = (48, 52)
    visibility: float = 2.5  # the weight of edges on smooth skin, against the guide's cosine
    distortion: float = 250  # of the squared change; it keeps the flow off strong edges


def gaussian_rows(centres: Tensor, sigma: Tensor | float, axis: Tensor = _AXIS) -> Tensor:
    """A matrix whose rows each take a Gaussian mean of the crop's pixels round one centre."""
    distances = (centres[..., None] - axis) / sigma
    return (-0.5 * distances * distances).softmax(-1)


def _oval(half_width: float, half_height: float) -> Tensor:
    """1 on the inner face, falling smoothly to 0 at the oval's edge and the crop's."""
    across, down = (_AXIS - 55.5).abs() / half_width, (_AXIS[:, None] - 66).abs() / half_height
    to_edge = torch.minimum(_AXIS, _AXIS.flip(0)) / 10
    ramp = ((1 - (across**3 + down**3) ** (1 / 3)) / 0.3).minimum(to_edge).minimum(to_edge[:, None])
    ramp = ramp.clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def _eyes_and_mouth() -> Tensor:
    eyes, mouth = CROP_LANDMARKS[:2].tolist(), CROP_LANDMARKS[3:].mean(axis=0).tolist()
    spots = [
        torch.exp(-(((_AXIS - x) / width) ** 2 + ((_AXIS[:, None] - y) / height) ** 2))
        for (x, y), width, height in ((eyes[0], 11, 6), (eyes[1], 11, 6), (mouth, 24, 9))
    ]
    return torch.stack(spots).amax(0)


def _difference_rows(taps: dict[int, float]) -> Tensor:
    eye, index = torch.eye(CROP_SIZE), torch.arange(CROP_SIZE)
    rows = [weight * eye[(index + shift).clamp(0, CROP_SIZE - 1)] for shift, weight in taps.items()]
    return torch.stack(rows).sum(0)


def _mean_square(maps: Tensor) -> Tensor:
    return (maps * maps).mean((2, 3), keepdim=True)


class Canvas(NamedTuple):
    """What a face's own pixels make of the fields. Each is Nx3x112x112, or Nx1x112x112."""

    rgb: Tensor
    across: Tensor  # how R, G and B change for a pixel of flow
    down: Tensor
    light: Tensor  # how they change for a gain of 1
    sizes: Tensor  # of the flow and gain, at each place
    exposure: Tensor  # how visible an edge would be


class Fields(nn.Module):
    """Maps are Nx3x112x112: the flow's x and y, and the gain. Crops are RGB in 0..1."""

    axis: Tensor
    smoothing: Tensor
    nearby: Tensor
    slope: Tensor
    edges: Tensor
    windows: Tensor
    mirroring: Tensor
    peaks: Tensor
    warmth: Tensor
    sharing: Tensor

    def __init__(self, looks: Looks) -> None:
        super().__init__()
        self.looks = looks
        flow_window = _oval(*looks.inner_face) * (
            1 - (1 - looks.flow_on_features) * _eyes_and_mouth()
        )
        sigmas = looks.flow_sigma, looks.flow_sigma, looks.gain_sigma
        constants = {
            "axis": _AXIS.clone(),
            "smoothing": torch.stack([gaussian_rows(_AXIS, sigma) for sigma in sigmas]),
            "nearby": gaussian_rows(_AXIS, looks.contrast_sigma),
            "slope": _difference_rows({-2: 0.125, -1: -0.75, 1: 0.75, 2: -0.125}),
            "edges": _difference_rows({0: -1, 1: 1}),
            "windows": torch.stack([flow_window, flow_window, _oval(*looks.gain_face)]),
            "mirroring": torch.tensor([-1, 1, 0]).view(3, 1, 1) * looks.flow_symmetry,
            "peaks": torch.tensor([looks.flow_peak] * 2 + [looks.gain_peak]).view(3, 1, 1),
            "warmth": torch.tensor(looks.warmth).view(3, 1, 1),
            "sharing": torch.tensor([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def rms(self, maps: Tensor) -> Tensor:
        """Nx3x1x1. The flow's two maps share one."""
        return torch.sqrt(_mean_square(maps).flatten(1) @ self.sharing + 1e-20)[..., None, None]

    def shaped(self, free: Tensor) -> Tensor:
        """Any maps, made smooth, nearly symmetric, confined to the face and of unit RMS."""
        smooth = self.smoothing @ free @ self.smoothing.mT
        maps = (smooth + self.mirroring * smooth.flip(3)) * self.windows
        return maps / self.rms(maps)

    def canvas(self, rgb: Tensor) -> Canvas:
        """Measure the face once, for any number of fields."""
        looks, grey = self.looks, rgb.mean(1, keepdim=True)
        level, power = (self.nearby @ each @ self.nearby.T for each in (grey, grey * grey))
        variance = (power - level * level).clamp(min=0)
        contrast = torch.sqrt(variance + 1e-8) / (level + 0.1) / looks.full_contrast
        glare = ((level - 0.7) / 0.2).clamp(0, 1)
        gain = contrast.clamp(looks.gain_on_smooth_skin, 1.0) * (
            1 - (1 - looks.gain_in_glare) * glare
        )
        flow = torch.ones_like(gain) * looks.flow_size
        # Grey pictures must stay grey, so the warmth follows the face's own redness.
        cheeks = rgb[..., 60:90, 36:76].mean((2, 3), keepdim=True)
        colourful = ((cheeks[:, :1] - cheeks[:, 2:]) / 0.06).clamp(0, 1)
        warmth = 1 + (self.warmth - 1) * colourful * (1 + glare)
        return Canvas(
            rgb,
            rgb @ self.slope.T,
            self.slope @ rgb,
            rgb * warmth,
            torch.cat([flow, flow, gain * looks.gain_size], 1),
            1 / (0.5 * variance + 1e-4),
        )

    def motion(self, canvas: Canvas, maps: Tensor) -> Tensor:
        """The flow, in pixels, and the gain."""
        return canvas.sizes * self.peaks * torch.tanh(maps / self.peaks)

    def offset(self, canvas: Canvas, motion: Tensor) -> Tensor:
        """The warmth, which a gain that is the same for every channel leaves out."""
        return (canvas.light - canvas.rgb) * motion[:, 2:]

    def changed(self, canvas: Canvas, motion: Tensor, softening: Tensor | None = None) -> Tensor:
        """The crop after the change, unclipped. Flows are small enough to be taken as linear.

        `softening` is Nx1x112x112, rows that blur the gain as a small face's few pixels will.
        """
        right, down, gain = motion.split(1, 1)
        shading = canvas.light * (gain if softening is None else softening @ gain @ softening.mT)
        cost: Tensor = canvas.rgb + canvas.across * right + canvas.down * down + shading
        return cost

    def visibility(self, canvas: Canvas, motion: Tensor, changed: Tensor) -> Tensor:
        """For each face: the squared change, and its edges over the detail that hides them."""
        shading = canvas.rgb.mean(1, keepdim=True) * motion[:, 2:]
        squares = (self.edges @ shading).square() + (shading @ self.edges.T).square()
        edges = (squares * canvas.exposure).mean((1, 2, 3))
        distortion = (changed - canvas.rgb).square().mean((1, 2, 3))
        return self.looks.visibility * edges + self.looks.distortion * distortion

    def motion_gradient(
        self, canvas: Canvas, motion: Tensor, softening: Tensor, changed: Tensor, gradient: Tensor
    ) -> Tensor:
        """Of `visibility` plus a loss on `changed`, whose `gradient` is given."""
        weight = 2 * self.looks.distortion / (3 * CROP_SIZE**2)
        gradient = gradient + weight * (changed - canvas.rgb)
        right, down, gain = (
            (each * gradient).sum(1, keepdim=True)
            for each in (canvas.across, canvas.down, canvas.light)
        )
        grey = canvas.rgb.mean(1, keepdim=True)
        shading = grey * motion[:, 2:]
        edges = self.edges.T @ (self.edges @ shading * canvas.exposure)
        edges = edges + (shading @ self.edges.T * canvas.exposure) @ self.edges
        seen = edges * grey * (2 * self.looks.visibility / CROP_SIZE**2)
        return torch.cat([right, down, softening.mT @ gain @ softening + seen], 1)

    def maps_gradient(self, canvas: Canvas, maps: Tensor, gradient: Tensor) -> Tensor:
        """Of a loss on `motion`, whose `gradient` is given."""
        limited = torch.tanh(maps / self.peaks)
        return gradient * canvas.sizes * (1 - limited * limited)
