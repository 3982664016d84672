"""The ONNX operators of a recognizer in PyTorch, each with its gradient in plain operators.

Autograd would give the same gradients, but not in a form that an inference engine can run.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Attributes = dict[str, Any]


class Call(NamedTuple):
    """One use of an operator. Pad's and Clip's further inputs are plain numbers."""

    attributes: Attributes
    inputs: Sequence[Tensor]
    output: Tensor


class Operator(NamedTuple):
    """`backward` takes the call, an input's index, and the gradient of the output."""

    forward: Callable[..., Tensor]
    backward: Callable[[Call, int, Tensor], Tensor]


class _Window(NamedTuple):
    """How a convolution or a pool walks over its input. Pads are (left, right, top, bottom)."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]

    @classmethod
    def of(cls, attributes: Attributes, x: Tensor, kernel: Sequence[int] = ()) -> "_Window":
        kernel = list(kernel or attributes["kernel_shape"])
        strides, dilations = (attributes.get(name, [1, 1]) for name in ("strides", "dilations"))
        given, mode, pads = attributes.get("pads", [0] * 4), attributes.get("auto_pad", b""), []
        for axis in (1, 0):
            side, stride = x.shape[2 + axis], strides[axis]
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            before, after = given[axis], given[axis + 2]
            if mode.startswith(b"SAME"):
                total = max((side - 1) // stride * stride + reach - side, 0)
                before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
                after = total - before
            elif attributes.get("ceil_mode"):
                extra = -(side + before + after - reach) % stride
                after += extra if after + extra < reach else 0  # no window lies wholly in the pad
            pads += [before, after]
        return cls(kernel, strides, dilations, pads)

    def padded(self, x: Tensor, fill: float = 0) -> tuple[Tensor, list[int]]:
        """The input, and the even padding that is left for the operator to add."""
        left, right, top, bottom = self.pads
        if (left, top) == (right, bottom) and not fill:
            return x, [top, left]
        return functional.pad(x, self.pads, value=fill), [0, 0]

    def spread(self, gradient: Tensor, weight: Tensor, groups: int, x: Tensor) -> Tensor:
        """The gradient of the input `x` of a convolution with `weight`."""
        left, _, top, _ = self.pads
        if self.strides == self.dilations == [1, 1]:  # a convolution too, and far faster as one
            weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
            weight = weight if self.kernel == [1, 1] else weight.flip(2, 3)
            rest = [self.kernel[1 - index // 2] - 1 - pad for index, pad in enumerate(self.pads)]
            if min(rest) >= 0:
                gradient, padding = self._replace(pads=rest).padded(gradient)
                return functional.conv2d(gradient, weight, None, 1, padding, 1, groups)
            whole = [side - 1 for side in self.kernel]
            spread = functional.conv2d(gradient, weight, None, 1, whole, 1, groups)
        else:
            spread = functional.conv_transpose2d(
                gradient, weight, None, self.strides, 0, 0, groups, self.dilations
            )
        below, beside = top + x.shape[2] - spread.shape[2], left + x.shape[3] - spread.shape[3]
        if below > 0 or beside > 0:
            spread = functional.pad(spread, (0, max(beside, 0), 0, max(below, 0)))
        return spread[..., top : top + x.shape[2], left : left + x.shape[3]]


def _conv(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    window, groups = _Window.of(attributes, x, weight.shape[2:]), attributes.get("group", 1)
    (x, padding), dilations = window.padded(x), window.dilations
    if torch.compiler.is_exporting() or not x.is_cpu:
        return functional.conv2d(x, weight, bias, window.strides, padding, dilations, groups)
    if window.kernel == [1, 1]:
        dilations = [2, 2]  # changes no result, but steers PyTorch to oneDNN's faster kernel
    x = x.contiguous(memory_format=torch.channels_last)
    settings = weight, bias, window.strides, padding, dilations, groups
    if groups > 1 and max(window.strides) > 1 and x.requires_grad:
        with torch.autocast("cpu", enabled=False):  # oneDNN has no fast BF16 gradient for these
            return functional.conv2d(x.to(weight), *settings).to(x.dtype)
    return functional.conv2d(x, *settings)


def _conv_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    x, weight = call.inputs[:2]
    window = _Window.of(call.attributes, x, weight.shape[2:])
    return window.spread(gradient, weight, call.attributes.get("group", 1), x)


def _window_sums(window: _Window, x: Tensor) -> Tensor:
    padded = functional.pad(x, window.pads)
    return functional.avg_pool2d(padded, window.kernel, window.strides) * _area(window)


def _area(window: _Window) -> int:
    return window.kernel[0] * window.kernel[1]


def _window_counts(attributes: Attributes, x: Tensor) -> Tensor | int:
    window = _Window.of(attributes, x)
    if attributes.get("count_include_pad") or not any(window.pads):
        return _area(window)
    return _window_sums(window, x.new_ones(1, 1, *x.shape[2:]))


def _average_pool(attributes: Attributes, x: Tensor) -> Tensor:
    return _window_sums(_Window.of(attributes, x), x) / _window_counts(attributes, x)


def _average_pool_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    (x,), window = call.inputs, _Window.of(call.attributes, call.inputs[0])
    ones = x.new_ones(x.shape[1], 1, *window.kernel)
    return window.spread(gradient / _window_counts(call.attributes, x), ones, x.shape[1], x)


def _max_pool(attributes: Attributes, x: Tensor) -> Tensor:
    window = _Window.of(attributes, x)
    return functional.max_pool2d(window.padded(x, -6e4)[0], window.kernel, window.strides)


def _max_pool_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    """Each window's gradient goes to the first of its places that holds the maximum."""
    (x,), window = call.inputs, _Window.of(call.attributes, call.inputs[0])
    padded, (rows, columns), (down, across) = (
        window.padded(x, -6e4)[0],
        gradient.shape[2:],
        window.strides,
    )
    shares = []
    for top in range(window.kernel[0]):
        for left in range(window.kernel[1]):
            place = padded[..., top::down, left::across][..., :rows, :columns]
            shares.append(gradient * (place >= call.output).to(gradient))
            gradient = gradient - shares[-1]
    places = torch.eye(len(shares)).to(x).view(-1, 1, *window.kernel).repeat(x.shape[1], 1, 1, 1)
    return window.spread(torch.stack(shares, 2).flatten(1, 2), places, x.shape[1], x)


def _last_axis_first(pads: Sequence[int]) -> list[int]:
    axes = len(pads) // 2
    return [pads[axis + side] for axis in reversed(range(axes)) for side in (0, axes)]


def _pad(attributes: Attributes, x: Tensor, pads: Sequence[int], fill: float = 0) -> Tensor:
    if (mode := attributes.get("mode", b"constant").decode()) == "constant":
        return functional.pad(x, _last_axis_first(pads), value=fill or 0)
    return functional.pad(x, _last_axis_first(pads)[:4], _PAD_MODES[mode])


def _pad_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    x, pads = call.inputs[0], [int(pad) for pad in call.inputs[1]]
    if (mode := call.attributes.get("mode", b"constant").decode()) == "constant":
        return functional.pad(gradient, [-pad for pad in _last_axis_first(pads)])
    rows, columns = (
        functional.pad(torch.eye(x.shape[axis])[None], pads[axis::4], _PAD_MODES[mode])[0].to(x)
        for axis in (2, 3)
    )
    return rows @ gradient @ columns.T


_PAD_MODES = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _gemm(attributes: Attributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = x @ (weight.T if attributes.get("transB") else weight) * attributes.get("alpha", 1)
    result: Tensor = product if bias is None else product + bias * attributes.get("beta", 1)
    return result


def _gemm_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    attributes, weight = call.attributes, call.inputs[1]
    return _gemm(attributes | {"transB": not attributes.get("transB")}, gradient, weight)


def _batch_norm(attributes: Attributes, x: Tensor, *weights: Tensor) -> Tensor:
    scale, bias, mean, variance = weights
    return functional.batch_norm(
        x, mean, variance, scale, bias, eps=attributes.get("epsilon", 1e-5)
    )


def _batch_norm_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    scale, variance = call.inputs[1], call.inputs[4]
    slope: Tensor = scale / torch.sqrt(variance + call.attributes.get("epsilon", 1e-5))
    return gradient * slope.view(-1, *[1] * (gradient.ndim - 2))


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


def _prelu(_: Attributes, x: Tensor, slope: Tensor) -> Tensor:
    if x.requires_grad:
        return _FrozenPRelu.apply(x, slope)  # type: ignore[no-untyped-call, no-any-return]
    return functional.prelu(x, slope.flatten().to(x.dtype))


def _leaky_backward(call: Call, gradient: Tensor, slope: Tensor | float) -> Tensor:
    return torch.where(call.inputs[0] > 0, gradient, gradient * slope)


def _clip_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    return gradient * (call.inputs[0] == call.output).to(gradient)


def _concat_backward(call: Call, index: int, gradient: Tensor) -> Tensor:
    axis = call.attributes["axis"]
    return torch.split(gradient, [each.shape[axis] for each in call.inputs], axis)[index]


def _summed_to(x: Tensor, gradient: Tensor) -> Tensor:
    """Undo broadcasting."""
    axes = [axis for axis in range(1, x.ndim) if x.shape[axis] != gradient.shape[axis]]
    return gradient.sum(axes, keepdim=True) if axes else gradient


def _arithmetic(
    forward: Callable[[Tensor, Tensor], Tensor], *slopes: Callable[[Call, Tensor], Tensor]
) -> Operator:
    return Operator(
        lambda _, x, y: forward(x, y),
        lambda call, index, gradient: _summed_to(call.inputs[index], slopes[index](call, gradient)),
    )


def _silu_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    gate = call.inputs[0].sigmoid()  # the forward pass's: exporters merge the two
    return gradient * (gate + call.output * (1 - gate))


def _mean_backward(call: Call, _: int, gradient: Tensor) -> Tensor:
    x: Tensor = call.inputs[0]
    return (gradient / (x.shape[2] * x.shape[3])).expand(-1, -1, *x.shape[2:])


def _silu(_: Attributes, x: Tensor) -> Tensor:
    return x * x.sigmoid() if torch.compiler.is_exporting() else functional.silu(x)


SILU = "Sigmoid and Mul"  # ONNX has no SiLU, and as one operator its gradient takes fewer passes
_SAME = Operator(lambda _, x: x, lambda _, __, gradient: gradient)

OPERATORS: dict[str, Operator] = {
    "Add": _arithmetic(torch.add, lambda _, g: g, lambda _, g: g),
    "AveragePool": Operator(_average_pool, _average_pool_backward),
    "BatchNormalization": Operator(_batch_norm, _batch_norm_backward),
    "Cast": _SAME,  # weights are widened when they are read
    "Clip": Operator(lambda _, x, low=None, high=None: x.clamp(low, high), _clip_backward),
    "Concat": Operator(lambda a, *parts: torch.cat(parts, a["axis"]), _concat_backward),
    "Conv": Operator(_conv, _conv_backward),
    "Div": _arithmetic(
        torch.div, lambda c, g: g / c.inputs[1], lambda c, g: -g * c.output / c.inputs[1]
    ),
    "Flatten": Operator(
        lambda _, x: x.flatten(1), lambda c, _, g: g.reshape(-1, *c.inputs[0].shape[1:])
    ),
    "Gemm": Operator(_gemm, _gemm_backward),
    "GlobalAveragePool": Operator(lambda _, x: x.mean((2, 3), keepdim=True), _mean_backward),
    "Identity": _SAME,
    "MaxPool": Operator(_max_pool, _max_pool_backward),
    "Mul": _arithmetic(torch.mul, lambda c, g: g * c.inputs[1], lambda c, g: g * c.inputs[0]),
    "Pad": Operator(_pad, _pad_backward),
    "PRelu": Operator(_prelu, lambda c, _, g: _leaky_backward(c, g, c.inputs[1])),
    # On a CPU, the gradient of a leaky ReLU with no leak is computed ten times faster.
    "Relu": Operator(
        lambda _, x: functional.leaky_relu(x, 0.0) if x.requires_grad else x.relu(),
        lambda c, _, g: g * (c.output > 0).to(g),
    ),
    "Sigmoid": Operator(lambda _, x: x.sigmoid(), lambda c, _, g: g * c.output * (1 - c.output)),
    "Sub": _arithmetic(torch.sub, lambda _, g: g, lambda _, g: -g),
    SILU: Operator(_silu, _silu_backward),
}
