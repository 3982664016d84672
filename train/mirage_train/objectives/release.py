"""The terms of the `release` objective that need a surrogate."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.arrays import Array
from mirage_sdk.keys import IDENTITY_SIZE
from mirage_train.networks.surrogate import Surrogate

REPEATS = 2  # a batch's first faces come again at its end, under other keys


def blended(batch: Tensor, blend: Tensor) -> Tensor:
    """Each item, moved by its share in `blend` toward the item before it (mixup)."""
    return batch.lerp(batch.roll(1, 0), blend.to(batch).view(-1, *[1] * (batch.ndim - 1)))


class IdentitySpace(nn.Module):
    """A surrogate's embeddings, centred on the data set and scaled to its typical length."""

    mean: Tensor
    sources: Tensor

    def __init__(self, surrogate: Surrogate, embeddings: Array) -> None:
        super().__init__()
        raw = torch.tensor(embeddings)
        unit = functional.normalize(raw)
        self.surrogate = surrogate
        self._length = float(raw.norm(dim=1).mean())
        self._spread = float((unit - unit.mean(0)).norm(dim=1).mean())
        self.register_buffer("mean", unit.mean(0), persistent=False)
        self.register_buffer("sources", functional.normalize(unit - self.mean), persistent=False)
        self.from_code = nn.Linear(IDENTITY_SIZE, raw.shape[1], bias=False)

    def forward(self, rgb: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
        """The embedding at its own length, and its direction."""
        raw = self.surrogate(rgb, jitter)
        direction = functional.normalize(functional.normalize(raw) - self.mean)
        return (raw / self._length - self.mean) / self._spread, direction


class ReleaseObjective(nn.Module):
    """Moves each face away from its identity, by a change that is its own and its key's."""

    def __init__(self, spaces: Sequence[IdentitySpace]) -> None:
        super().__init__()
        self._spaces = spaces
        self.spaces = nn.ModuleList(spaces)

    def encoder_loss(self, code: Tensor, indices: Tensor, blend: Tensor) -> Tensor:
        """How badly codes predict the embeddings of faces, each blended with the one before."""
        guesses = [
            functional.cosine_similarity(
                each.from_code(code), blended(each.sources[indices], blend)
            )
            for each in self._spaces
        ]
        return 1 - torch.stack(guesses).mean()

    def forward(
        self, protected: Tensor, jitter: Tensor, indices: Tensor, code: Tensor, turn: int
    ) -> dict[str, Tensor]:
        """`indices` says which faces of the data these are, and `turn` picks the surrogate."""
        space = self._spaces[turn]
        source, (embedding, direction) = space.sources[indices], space(protected, jitter)
        return {
            "identity": (embedding * source).sum(1).mean(),
            "cosine": (direction * source).sum(1).mean(),
            "linked": (direction[:REPEATS] * direction[-REPEATS:]).sum(1).mean(),
            "encoder": self.encoder_loss(code, indices, torch.zeros_like(indices)),
        }
