"""The named ways to train the generator. docs/method.md explains each term."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mirage_sdk.preset_names import PresetName
from mirage_train.networks.fields import Looks
from mirage_train.networks.generator import GeneratorShape


@dataclass(frozen=True)
class Preset:
    """The form of the generator, and the weight of each term of its objective."""

    weights: Mapping[str, float]
    shape: GeneratorShape = field(default_factory=GeneratorShape)
    encoder_images: int = 0  # at the start of a new run, which teach only the encoder


RELEASE = Preset(
    {
        # Linear in the embedding, so that one loud pattern for everyone gains nothing.
        "identity": 0.6,
        "cosine": 0.5,  # what a recognizer compares
        "linked": 0.25,  # or z would play no part, and two protected photos would match
        "encoder": 0.5,  # it cannot move away from a face that it does not know
        "diversity": 0.3,  # a stamp that everyone wears can be subtracted
        "visibility": 0.6,  # less than in the steps, which can take away what is not needed
    },
    GeneratorShape("fields", looks=Looks()),
    encoder_images=96_000,
)

PAPER = Preset(
    # The weights are ours. FAC is flat at no change, so heavier distances would hold it there.
    {"fac": 1.0, "attribute": 0.1, "reconstruction": 1.0, "perceptual": 0.1, "adversarial": 0.1},
)

PRESETS: dict[PresetName, Preset] = {
    "release": RELEASE,
    "paper": PAPER,
    "paper-no-cross-attention": replace(PAPER, shape=GeneratorShape(cross_attention=False)),
    "paper-no-cbam": replace(PAPER, shape=GeneratorShape(cbam=False)),
    "paper-no-fac": replace(PAPER, weights={**PAPER.weights, "fac": 0.0}),
}
