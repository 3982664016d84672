"""One step of refining a face's maps against the guide, its backward pass included."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.backends.contract import AIM_SIZE, Controls
from mirage_sdk.errors import ModelError
from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_train.networks.fields import Canvas, Fields, gaussian_rows
from mirage_train.networks.surrogate import Surrogate

_MOMENTUM = 0.5
_GRADIENT_SCALE = 256  # lifts the recognizers' gradients out of FP16's subnormal range
_SHARP = 0.3  # a Gaussian this narrow leaves a pixel as it is
_MOST_TURN = 3  # px by which a recognizer's rows may slant in our crop; the slant is ignored


def as_rgb(bgr: Tensor) -> Tensor:
    """Nx112x112x3 uint8 BGR as Nx3x112x112 RGB in 0..1."""
    return bgr.float().permute(0, 3, 1, 2).flip(1) / 255


class Panel(nn.Module):
    """One or more recognizers as a guide: their unit embeddings side by side, of length 1."""

    axis: Tensor

    def __init__(self, members: Sequence[Surrogate]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.precision = torch.float32  # of the recognizers; all else stays in FP32
        self.register_buffer("axis", torch.arange(CROP_SIZE).float(), persistent=False)
        self._sizes = [member.embedding_size for member in members]
        if sum(self._sizes) > AIM_SIZE:
            raise ModelError(
                f"The guides' embeddings have {sum(self._sizes)} numbers in all, and the limit is "
                f"{AIM_SIZE}. Use fewer guides."
            )
        if any((each.grid[0, 0, 1] - each.grid[0, -1, 1]).abs() > _MOST_TURN for each in members):
            raise ModelError("A guide's `landmarks` must show an upright face. Correct its JSON.")

    def forward(self, bgr: Tensor) -> Tensor:
        """The Nx2048 embeddings, padded with zeros, of uint8 BGR crops."""
        rgb, units = as_rgb(bgr), []
        for member in self._members():
            seen = rgb
            if not member.reads_our_crop:
                rows, columns = (gaussian_rows(each, 0.45, self.axis) for each in _centres(member))
                seen = rows @ rgb @ columns.T
            raw = member.embedding(member.run((seen * 255).to(self.precision)))
            units.append(raw / _length(raw))
        return self._joined(units)

    def pull(self, rgb: Tensor, aim: Tensor, view: Controls[Tensor]) -> tuple[Tensor, Tensor]:
        """The embeddings of crops in a `view`, and the gradient of their product with `aim`."""
        middle, units, gradients = (CROP_SIZE - 1) / 2, [], []
        aims = aim[:, : sum(self._sizes)].split(self._sizes, 1)
        for member, part in zip(self._members(), aims, strict=True):
            ys, xs = _centres(member)
            ys = (ys - middle) * view.zoom.abs()[..., 0] + middle + view.down[..., 0]
            xs = (xs - middle) * view.zoom[..., 0] + middle + view.right[..., 0]
            rows, columns = (gaussian_rows(each, view.blur, self.axis) for each in (ys, xs))
            values = member.run((rows @ rgb @ columns.mT * 255).to(self.precision))
            length = _length(raw := member.embedding(values))
            units.append(unit := raw / length)
            slope = (part - unit * (part * unit).sum(1, keepdim=True)) / length
            gradient = member.input_gradient(values, slope * _GRADIENT_SCALE).to(rgb)
            gradients.append(rows.mT @ gradient @ columns)
        scale = 255 / _GRADIENT_SCALE / len(units) ** 0.5
        return self._joined(units), sum(gradients[1:], gradients[0]) * scale

    def _members(self) -> list[Surrogate]:
        return [member for member in self.members if isinstance(member, Surrogate)]

    def _joined(self, units: Sequence[Tensor]) -> Tensor:
        joined: Tensor = torch.cat(list(units), 1) / len(units) ** 0.5
        return functional.pad(joined, (0, AIM_SIZE - joined.shape[1]))


def _centres(member: Surrogate) -> tuple[Tensor, Tensor]:
    """Where the recognizer's rows, and its columns, lie in our crop."""
    rows, columns = member.grid.shape[:2]
    return member.grid[:, columns // 2, 1], member.grid[rows // 2, :, 0]


def _length(raw: Tensor) -> Tensor:
    return torch.sqrt((raw * raw).sum(1, keepdim=True) + 1e-12)


class Step(nn.Module):
    """Moves the maps so that the guide's embedding of the changed face turns away from `aim`."""

    def __init__(self, fields: Fields, panel: Panel) -> None:
        super().__init__()
        self.fields, self.panel = fields, panel

    def gradient(
        self, canvas: Canvas, maps: Tensor, aim: Tensor, controls: Controls[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The changed face's embedding, and the gradient of aim . embedding + visibility."""
        fields = self.fields
        motion = fields.motion(canvas, maps) * controls.amount
        softening = gaussian_rows(fields.axis, controls.softening + _SHARP, fields.axis)
        changed = fields.changed(canvas, motion, softening)
        clipped = changed.clamp(0, 1)
        embedding, gradient = self.panel.pull(clipped, aim, controls)
        gradient = gradient * (changed == clipped).to(gradient)
        gradient = fields.motion_gradient(canvas, motion, softening, changed, gradient)
        return embedding, fields.maps_gradient(canvas, maps, gradient * controls.amount)

    def forward(self, bgr: Tensor, state: Tensor, aim: Tensor, controls: Tensor) -> Tensor:
        """docs/export.md gives the inputs, and the parts of the one flat output."""
        fields, (maps, momentum) = self.fields, state.split(3, 1)
        named = Controls(*controls[..., None, None].split(1, 1))
        canvas = fields.canvas(as_rgb(bgr))
        embedding, gradient = self.gradient(canvas, maps, aim, named)
        momentum = _MOMENTUM * momentum + fields.shaped(gradient * fields.windows)
        maps = maps - named.rate * momentum / fields.rms(momentum)
        maps = maps / fields.rms(maps).clamp(min=1)
        motion = fields.motion(canvas, maps)
        offset = fields.offset(canvas, motion).flip(1) * 255
        return torch.cat([torch.cat([maps, momentum, motion, offset], 1).flatten(1), embedding], 1)
