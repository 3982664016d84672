"""Brings checkpoints of formats 1 to 3, and the weights of format 1 folders, up to date."""

from dataclasses import asdict
from typing import Any

import torch

from mirage_train.networks.generator import Generator, GeneratorShape

# Those formats named a preset, and left the network's form to the code of their day.
_SHAPES = {
    "release": GeneratorShape("shading"),
    "paper-no-cross-attention": GeneratorShape(cross_attention=False),
    "paper-no-cbam": GeneratorShape(cbam=False),
}
_STATISTICS = "running_mean", "running_var", "num_batches_tracked", "_limit.weight"


def _format_that_added(name: str) -> int:
    return 3 if "tint." in name else 2 if ".deeper_" in name else 1


def migrated(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields of a current Checkpoint whose network gives the output that the old one gave."""
    if (preset := stored["provenance"]["preset"]) == "detector":
        return stored
    shape = _SHAPES.get(preset, GeneratorShape())
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        fresh = Generator(shape).state_dict(prefix="network.")
    # The layers that came later start by changing nothing.
    added = {name: each for name, each in fresh.items() if _format_that_added(name) > version}
    state = added | stored["state"]
    optimizers = stored.get("optimizers", [])
    if optimizers:
        # The generator's optimizer listed its weights oldest first, and now follows the network.
        others = [name for name in state if name.startswith("objective.")]
        names = [name for name in (*fresh, *others) if not name.endswith(_STATISTICS)]
        by_age = sorted(names, key=_format_that_added)
        moved = {names.index(by_age[at]): each for at, each in optimizers[0]["state"].items()}
        optimizers = [optimizers[0] | {"state": moved}, *optimizers[1:]]
    return stored | {"state": state, "optimizers": optimizers, "shape": asdict(shape)}
