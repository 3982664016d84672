"""The named ways to train the one generator. docs/method.md explains each term."""

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Preset:
    """The form of the generator's output, and the weight of each term of its objective."""

    name: str
    weights: Mapping[str, float]
    # If set, the change is shading of this size, in grey levels over the crop. If not, free RGB.
    change_rms: float | None = None
    study_images: int = 0  # at the start of a new run, which teach only the encoder
    # From here on, batch norms are frozen: batch statistics hide how alike two keys' changes are.
    settled_after: int | None = None
    cross_attention: bool = True  # without it, z plays no part
    cbam: bool = True


PAPER = Preset(
    "paper",
    # The weights are ours. FAC is flat at no change, so heavier distances would hold it there.
    {"fac": 1.0, "attribute": 0.1, "reconstruction": 1.0, "perceptual": 0.1, "adversarial": 0.1},
)

RELEASE = Preset(
    "release",
    {
        "identity": 0.65,
        "cosine": 0.45,
        "linked": 0.1,
        "code": 0.5,
        "revision": 2.0,
        "key_cosine": 1.0,
        "shared": 1.0,
        "diversity": 0.3,
        "expression": 0.4,
        "marks": 1.5,
        "peaks": 0.7,
        "visibility": 0.2,
        "guessed": 0.5,
        "adversarial": 0.4,
    },
    change_rms=7.8,
    study_images=96_000,
    settled_after=225_000,
)

ABLATIONS = (
    replace(PAPER, name="paper-no-cross-attention", cross_attention=False),
    replace(PAPER, name="paper-no-cbam", cbam=False),
    replace(PAPER, name="paper-no-fac", weights={**PAPER.weights, "fac": 0.0}),
)

PRESETS = {preset.name: preset for preset in (RELEASE, PAPER, *ABLATIONS)}
