"""What every backend offers: running the networks of one model folder."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.errors import ModelError

Network = Literal["scanner", "locator", "generator"]

# Each graph's inputs, in order. docs/export.md gives their shapes.
INPUT_NAMES: dict[Network, tuple[str, ...]] = {
    "scanner": ("grey",),
    "locator": ("grey",),
    "generator": ("bgr", "z", "strength"),
}
OUTPUT_NAME = "output"
MAX_SCAN_SIDE = 1536  # a 4K frame at the default min_face fits; larger levels are tiled


class Backend(ABC):
    """Safe to call from several threads."""

    name: str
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
