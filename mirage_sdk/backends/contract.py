"""What every backend offers: running the networks of one model folder."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import ModelError

Network = Literal["scanner", "locator", "generator", "field_generator", "guide", "step"]

# Each graph's inputs, in order. docs/export.md gives their shapes.
INPUT_NAMES: dict[Network, tuple[str, ...]] = {
    "scanner": ("grey",),
    "locator": ("grey",),
    "generator": ("bgr", "z", "strength"),
    "field_generator": ("bgr", "z"),
    "guide": ("bgr",),
    "step": ("bgr", "state", "aim", "controls"),
}
OUTPUT_NAME = "output"
MAX_SCAN_SIDE = 1536  # a 4K frame at the default min_face fits; larger levels are tiled
AIM_SIZE = 2048  # a guide's embedding is padded to this, which holds four large recognizers'
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Controls(Generic[_Value]):
    """The columns of the step's `controls`, in order. Lengths are in the crop's pixels."""

    amount: _Value  # scales the flow and the gain
    rate: _Value  # the RMS of this step's move of the maps, whose own RMS is at most 1
    softening: _Value  # the sigma of the blur that a small face's few pixels give the gain
    # How the guide is shown the face, as another detector and camera might give it.
    zoom: _Value  # negative for the mirror image
    right: _Value
    down: _Value
    blur: _Value


class Backend(ABC):
    """Safe to call from several threads."""

    name: str
    networks: tuple[Network, ...]  # the ones that the model has
    batch_limits: dict[Network, int]

    def run(self, network: Network, *inputs: Array) -> Array:
        """The network's output for a batch of any size, as a new, finite float32 array."""
        limit = self.batch_limits[network]
        parts = [
            self._run(network, [each[start : start + limit] for each in inputs])
            for start in range(0, len(inputs[0]), limit)
        ]
        output = parts[0] if len(parts) == 1 else np.concatenate(parts)
        # A NaN fails every threshold, so it would pass for a frame without faces.
        if not np.isfinite(output).all():
            raise ModelError(
                f"The {network} gave NaN or infinity on the {self.name} backend, so the frame "
                "was not protected. Export or build the model again."
            )
        return output

    @abstractmethod
    def _run(self, network: Network, inputs: list[Array]) -> Array:
        """The output for a batch within the limit."""

    @abstractmethod
    def close(self) -> None:
        """Release the networks. Later calls to `run` raise."""
