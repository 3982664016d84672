"""The unweighted terms of the `paper` and `release` objectives, the PatchGAN's aside."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.arrays import Array
from mirage_sdk.keys import IDENTITY_SIZE
from mirage_train.networks.surrogate import Surrogate
from mirage_train.networks.vgg import Vgg
from mirage_train.networks.wavelets import Haar
from mirage_train.objectives import losses

# Faces 2k and 2k + 1 of a batch share a key, and its first faces are repeated under other keys.
REPEATS = 2
_KEY_COSINE_LIMIT = 0.42
_SHARED_PATTERN_LIMIT = 0.08


@dataclass(frozen=True)
class Batch:
    """One step's faces, with the REPEATS at the end, and what the generator made of them."""

    indices: Tensor
    original: Tensor
    protected: Tensor
    code: Tensor
    changes: Tensor
    surrogates: Sequence[int]
    jitter: Tensor
    blur: float


def blended(batch: Tensor, blend: Tensor) -> Tensor:
    """Each item, moved by its share in `blend` toward the item before it (mixup)."""
    return batch.lerp(batch.roll(1, 0), blend.to(batch).view(-1, *[1] * (batch.ndim - 1)))


class PaperObjective(nn.Module):
    """FAC, attribute, reconstruction and perceptual terms."""

    def __init__(self, surrogates: Sequence[Surrogate], vgg: Vgg) -> None:
        super().__init__()
        self.surrogates, self.vgg, self.haar = nn.ModuleList(surrogates), vgg, Haar()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        pair, surrogate = (batch.original, batch.protected), self.surrogates[batch.surrogates[0]]
        embeddings = [[surrogate(band) for band in self.haar.band_images(each)] for each in pair]
        before, after = (self.vgg(each) for each in pair)
        with torch.autocast(batch.original.device.type, enabled=False):  # SSIM needs precision
            focal = losses.band_focal(*(self.haar.split(each)[1:] for each in pair))
        return {
            "fac": losses.band_margin(*embeddings) + focal,
            "attribute": losses.attribute(before[-1], after[-1]),
            "reconstruction": losses.reconstruction(*pair),
            "perceptual": losses.perceptual(before, after),
        }


class Limit(nn.Module):
    """Holds a noisy figure under a limit, with a weight that grows while the figure is above it."""

    weight: Tensor

    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit
        self.register_buffer("weight", torch.tensor(0.2))

    def forward(self, figure: Tensor) -> Tensor:
        """The weight to give the figure's penalty."""
        excess = figure.detach() - self._limit
        self.weight = (self.weight + 0.003 * excess).clamp(0, 2)
        # The part that follows the excess at once damps the swing of the part that sums it.
        return (self.weight + 0.5 * excess).clamp(min=0)


class IdentitySpace(nn.Module):
    """A surrogate's embeddings, centred on the data set and scaled to its typical length."""

    mean: Tensor
    sources: Tensor
    agreed: Tensor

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
        self.register_buffer("agreed", self.sources, persistent=False)

    def agree_with(self, others: Tensor) -> None:
        """Stress what other recognizers' embeddings predict of ours: an unseen one shares that."""
        ridge = 0.3 * len(others) / others.shape[1] * torch.eye(others.shape[1])
        predicted = others @ torch.linalg.solve(others.T @ others + ridge, others.T @ self.sources)
        self.agreed = functional.normalize(0.5 * self.sources + predicted)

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
        self.key_limit = Limit(_KEY_COSINE_LIMIT)
        self.shared_limit = Limit(_SHARED_PATTERN_LIMIT)
        for space in spaces:
            if others := [other.sources for other in spaces if other is not space]:
                space.agree_with(torch.cat(others, dim=1))

    def code_loss(self, code: Tensor, indices: Tensor, blend: Tensor) -> Tensor:
        """How badly codes predict the embeddings of faces, each blended with the one before."""
        guesses = [
            functional.cosine_similarity(
                each.from_code(code), blended(each.sources[indices], blend)
            )
            for each in self._spaces
        ]
        return 1 - torch.stack(guesses).mean()

    def _recognition(self, space: IdentitySpace, seen: Tensor, batch: Batch) -> Tensor:
        source, (embedding, direction) = space.agreed[batch.indices], space(seen, batch.jitter)
        pairs = (
            (embedding, source),
            (direction, source),
            (direction[:REPEATS], direction[-REPEATS:]),
        )
        return torch.stack([(first * second).sum(1).mean() for first, second in pairs])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        count, seen = len(batch.indices) - REPEATS, losses.softened(batch.protected, batch.blur)
        each = [self._recognition(self._spaces[index], seen, batch) for index in batch.surrogates]
        identity, cosine, linked = torch.stack(each).mean(0)
        cosines = losses.change_cosines(batch.changes)
        across_keys, across_faces = cosines.diagonal(count), cosines.diagonal(1)[:count:2].mean()
        return {
            "identity": identity,
            "cosine": cosine,
            "linked": linked,
            "code": self.code_loss(batch.code, batch.indices, torch.zeros_like(batch.indices)),
            # Squared, so that every pair of keys differs and not just the average pair.
            "key_cosine": self.key_limit(across_keys.mean()) * across_keys.square().mean(),
            "shared": self.shared_limit(across_faces) * across_faces,
            "diversity": cosines[:count, :count].triu(1).square().sum() * 2 / (count * (count - 1)),
            "expression": losses.expression(batch.changes),
            "marks": losses.marks(batch.original, batch.changes),
            "peaks": losses.peaks(batch.changes),
            "visibility": losses.visibility(batch.original, batch.changes),
        }
