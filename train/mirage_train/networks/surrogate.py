"""Runs a recognizer's ONNX graph in PyTorch, so that gradients reach the picture."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.errors import ModelError
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, transform

Attributes = dict[str, Any]


def _padded(x: Tensor, attributes: Attributes, fill: float = 0) -> tuple[Tensor, tuple[int, int]]:
    top, left, bottom, right = attributes.get("pads", (0, 0, 0, 0))
    if (top, left) == (bottom, right):
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=fill), (0, 0)


def _conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x, padding = _padded(x, attributes)
    stride, dilation, groups = (
        attributes.get(name, 1) for name in ("strides", "dilations", "group")
    )
    if weight.shape[2:] == (1, 1) and x.is_cpu:
        dilation = 2  # changes no result, but steers PyTorch to oneDNN's faster kernel
    x = x.contiguous(memory_format=torch.channels_last)
    settings = weight, bias, stride, padding, dilation, groups
    if x.is_cpu and groups > 1 and max(attributes.get("strides", [1])) > 1:
        with torch.autocast("cpu", enabled=False):  # oneDNN has no fast BF16 gradient for these
            return functional.conv2d(x.to(weight), *settings).to(x.dtype)
    return functional.conv2d(x, *settings)


def _max_pool(attributes: Attributes, x: Tensor) -> Tensor:
    x, padding = _padded(x, attributes, -torch.inf)
    return functional.max_pool2d(
        x, attributes["kernel_shape"], attributes.get("strides", 1), padding
    )


def _average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    x, padding = _padded(x, attributes)
    kernel, stride = attributes["kernel_shape"], attributes.get("strides", 1)
    return functional.avg_pool2d(x, kernel, stride, padding, count_include_pad=False)


def _pad(_: Attributes, x: Tensor, pads: Tensor, fill: Tensor | None = None) -> Tensor:
    last_axis_first = pads.view(2, -1).T.flip(0).flatten().tolist()
    return functional.pad(x, last_axis_first, value=0 if fill is None else float(fill))


def _gemm(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(x, weight if attributes.get("transB") else weight.T, bias)


def _batch_norm(attributes: Attributes, x: Tensor, *weights: Tensor) -> Tensor:
    scale, bias, mean, variance = weights
    return functional.batch_norm(
        x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5)
    )


class _FrozenPRelu(torch.autograd.Function):
    """PReLU without the slope's gradient, which is a third of a MobileFaceNet's time on CPU."""

    @staticmethod
    def forward(context: Any, x: Tensor, slope: Tensor) -> Tensor:
        slope = slope.to(x.dtype)
        context.save_for_backward(x, slope)
        return functional.prelu(x, slope.flatten())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, slope = context.saved_tensors
        if gradient.ndim == 4:  # mixed layouts would take a slow path
            gradient = gradient.contiguous(memory_format=torch.channels_last)
        where_positive = torch.ops.aten.leaky_relu_backward(gradient, x, 0.0, False)
        return where_positive.lerp_(gradient, slope), None


_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": lambda _, x, y: x + y,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": lambda _, x: x,  # FP16 weights are widened when they are loaded
    "Clip": lambda _, x, low, high: functional.hardtanh(x, float(low), float(high)),
    "Concat": lambda attributes, *parts: torch.cat(parts, attributes["axis"]),
    "Conv": _conv,
    "Div": lambda _, x, y: x / y,
    "Flatten": lambda _, x: x.flatten(1),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: x.mean((2, 3), keepdim=True),
    "Identity": lambda _, x: x,
    "MaxPool": _max_pool,
    "Mul": lambda _, x, y: x * y,
    "Pad": _pad,
    "PRelu": lambda _, x, slope: _FrozenPRelu.apply(x, slope),  # type: ignore[no-untyped-call]
    "Relu": lambda _, x: functional.leaky_relu(x, 0.0),
    "Sub": lambda _, x, y: x - y,
}


class Surrogate(nn.Module):
    """A frozen recognizer, from Nx3x112x112 RGB crops in 0..1 to raw embeddings."""

    grid: Tensor

    def __init__(self, recognizer: Recognizer) -> None:
        super().__init__()
        graph = onnx.load(recognizer.path).graph
        if unknown := {node.op_type for node in graph.node} - _OPERATORS.keys():
            raise ModelError(
                f"{recognizer.path} uses {', '.join(sorted(unknown))}, which training cannot "
                f"differentiate. Use a recognizer made of: {', '.join(_OPERATORS)}."
            )
        self._input = next(
            iter({x.name for x in graph.input} - {x.name for x in graph.initializer})
        )
        self._output = graph.output[0].name
        self._nodes = [
            (node, {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute})
            for node in graph.node
        ]
        self._weight_names = [initializer.name for initializer in graph.initializer]
        for index, initializer in enumerate(graph.initializer):
            weight = torch.tensor(onnx.numpy_helper.to_array(initializer))
            weight = weight.float() if weight.is_floating_point() else weight
            self.register_buffer(f"weight_{index}", weight, persistent=False)

        # Where each of the recognizer's input pixels lies in our crop.
        pixels = torch.meshgrid(*(torch.arange(side) for side in recognizer.size), indexing="xy")
        placement = align(CROP_LANDMARKS, recognizer.template)
        grid = torch.tensor(transform(torch.stack(pixels, -1).numpy(), placement)).float()
        self.register_buffer("grid", grid, persistent=False)

    def weights(self) -> dict[str, Tensor]:
        """The graph's constants, under their ONNX names."""
        return {name: getattr(self, f"weight_{i}") for i, name in enumerate(self._weight_names)}

    def forward(self, rgb: Tensor, jitter: Tensor | None = None) -> Tensor:
        """`jitter` is Nx2x3: a misalignment, in coordinates that run from -1 to 1 over the crop."""
        return self._values(rgb, jitter)[self._output].flatten(1).float()

    def trace(self, rgb: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        """The embedding, and at each resolution the maps that residual blocks (or layers) give."""
        values = self._values(rgb, None)
        stages: dict[int, dict[bool, list[Tensor]]] = {}
        for node, _ in self._nodes:
            if node.op_type in ("Add", "Conv") and (maps := values[node.output[0]]).ndim == 4:
                if maps.shape[2] > 1:
                    stages.setdefault(maps.shape[2], {}).setdefault(
                        node.op_type == "Add", []
                    ).append(maps)
        embedding = values[self._output].flatten(1).float()
        return embedding, [stage.get(True) or stage[False] for stage in stages.values()]

    def _values(self, rgb: Tensor, jitter: Tensor | None) -> dict[str, Tensor]:
        grid = ((self.grid + 0.5) / rgb.shape[-1] * 2 - 1).expand(len(rgb), -1, -1, -1)
        with torch.autocast(rgb.device.type, enabled=False):  # BF16 cannot address single pixels
            if jitter is not None:
                grid = grid @ jitter[:, None, :, :2].mT + jitter[:, None, None, :, 2]
            seen = functional.grid_sample(
                rgb.to(grid) * 255, grid, "bilinear", "border", align_corners=False
            )
        values = self.weights()
        values[self._input] = seen.contiguous(memory_format=torch.channels_last)
        for node, attributes in self._nodes:
            inputs = (values[name] for name in node.input if name)
            values[node.output[0]] = _OPERATORS[node.op_type](attributes, *inputs)
        return values
