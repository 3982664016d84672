"""Checkpoints: tensors and plain values only, so that opening one runs no code."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mirage_sdk.errors import ModelError
from mirage_sdk.files import atomic_output
from mirage_train.migration import migrated

FORMAT_VERSION = 4


@dataclass
class Checkpoint:
    """The state of a task. `provenance` says how it was made, and `shape` builds its network."""

    provenance: dict[str, Any]
    state: dict[str, Tensor]
    images_seen: int = 0  # in this run; the provenance also counts the runs it started from
    optimizers: list[dict[str, Any]] = field(default_factory=list)
    shape: dict[str, Any] = field(default_factory=dict)

    def network_state(self) -> dict[str, Tensor]:
        """The weights of the trained network alone."""
        prefix = "network."
        return {k.removeprefix(prefix): v for k, v in self.state.items() if k.startswith(prefix)}

    def compact(self) -> "Checkpoint":
        """A copy to start other runs from: FP16 weight matrices and no optimizer state."""
        state = {name: each.half() if each.ndim > 1 else each for name, each in self.state.items()}
        return Checkpoint(self.provenance, state, shape=self.shape)

    def save(self, path: Path) -> None:
        """Write atomically: a kill leaves the previous checkpoint whole."""
        with atomic_output(path) as partial, partial.open("wb") as file:
            torch.save({"format_version": FORMAT_VERSION, **vars(self)}, file)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint onto the CPU."""
        if not path.is_file():
            raise ModelError(f"There is no checkpoint at {path}.")
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
            version = stored.pop("format_version")
            if version in range(1, FORMAT_VERSION + 1):
                return cls(**(stored if version == FORMAT_VERSION else migrated(stored, version)))
        except Exception as error:  # torch raises many kinds for a file that is not its own
            raise ModelError(
                f"{path} is not a readable checkpoint ({type(error).__name__}). "
                "Pass a .pt file written by `mirage train`."
            ) from error
        raise ModelError(f"{path} has checkpoint format {version}. Upgrade mirage-sdk to open it.")
