"""The two named ways to train the one generator. docs/method.md explains each term."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """The form of the generator's output, and the weight of each term of its objective."""

    name: str
    weights: Mapping[str, float]
    shading_only: bool = False  # change brightness and keep hue
    change_rms: float | None = None  # in grey levels over the crop, the same for every face
    adversary_after: int = 0  # images seen before the PatchGAN joins


PAPER = Preset(
    "paper",
    # The paper's five terms. Their weights are our choice.
    {"fac": 1.0, "attribute": 1.0, "reconstruction": 10.0, "perceptual": 1.0, "adversarial": 0.1},
)

RELEASE = Preset(
    "release",
    {
        "identity": 0.5,
        "cosine": 0.5,
        "target": 0.0,
        "code": 0.5,
        "key_cosine": 1.0,
        "shared": 1.0,
        "diversity": 0.3,
        "visibility": 0.3,
        "adversarial": 0.08,
    },
    shading_only=True,
    change_rms=7.5,
    adversary_after=20_000,
)

PRESETS = {preset.name: preset for preset in (PAPER, RELEASE)}
