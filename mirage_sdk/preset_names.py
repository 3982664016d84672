"""What `mirage train --preset` accepts. It is here so that the command's help needs no torch."""

from typing import Literal

PresetName = Literal[
    "release",
    "guide",
    "detector",
    "paper",
    "paper-no-cross-attention",
    "paper-no-cbam",
    "paper-no-fac",
]
