"""Runs a recognizer's ONNX graph in PyTorch, so that gradients reach the picture."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from mirage_sdk.backends.self_check import portrait_crop
from mirage_sdk.errors import ModelError
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, CROP_SIZE, align, transform
from mirage_train.networks.operators import OPERATORS, SILU, Attributes, Call

Values = dict[str, Any]
_TOLERANCE = 0.01  # of the embedding's length; only a misread graph comes near it


class _Node(NamedTuple):
    kind: str
    attributes: Attributes
    inputs: list[str]
    output: str


def _read_nodes(graph: onnx.GraphProto) -> list[_Node]:
    readers = Counter(name for node in graph.node for name in node.input)
    nodes: dict[str, _Node] = {}
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        nodes[node.output[0]] = _Node(node.op_type, attributes, list(node.input), node.output[0])
        if node.op_type == "Mul":
            x, name = node.input
            gate = nodes.get(name)
            if gate and (gate.kind, gate.inputs, readers[name]) == ("Sigmoid", [x], 1):
                del nodes[name]
                nodes[node.output[0]] = _Node(SILU, {}, [x], node.output[0])
    return list(nodes.values())


class Surrogate(nn.Module):
    """A frozen recognizer, from Nx3x112x112 RGB crops in 0..1 to raw embeddings.

    `compact` keeps in FP16 the weights that the file has in FP16, to be exported so.
    """

    grid: Tensor

    def __init__(self, recognizer: Recognizer, compact: bool = False) -> None:
        super().__init__()
        graph = onnx.load(recognizer.path).graph
        if unknown := {node.op_type for node in graph.node} - OPERATORS.keys():
            raise ModelError(
                f"{recognizer.path} uses {', '.join(sorted(unknown))}, which cannot be "
                f"differentiated here. Use a recognizer made of: {', '.join(OPERATORS)}."
            )
        (self._input,) = {x.name for x in graph.input} - {x.name for x in graph.initializer}
        self._output, self._nodes = graph.output[0].name, _read_nodes(graph)
        settings = {name for n in self._nodes if n.kind in ("Clip", "Pad") for name in n.inputs[1:]}
        self._settings: Values = {"": None}
        self._weight_names: list[str] = []
        for initializer in graph.initializer:
            weight = torch.tensor(onnx.numpy_helper.to_array(initializer))
            if initializer.name in settings:
                self._settings[initializer.name] = weight.tolist()
                continue
            name = f"weight_{len(self._weight_names)}"
            self.register_buffer(name, weight if compact else weight.float(), persistent=False)
            self._weight_names.append(initializer.name)

        # Where each of the recognizer's input pixels lies in our crop.
        pixels = torch.meshgrid(*(torch.arange(side) for side in recognizer.size), indexing="xy")
        placement = align(CROP_LANDMARKS, recognizer.template)
        grid = torch.tensor(transform(torch.stack(pixels, -1).numpy(), placement)).float()
        self.register_buffer("grid", grid, persistent=False)
        self.reads_our_crop = recognizer.size == (CROP_SIZE, CROP_SIZE) and np.allclose(
            placement, np.eye(2, 3), atol=0.01
        )
        self.embedding_size = self._checked_size(recognizer)

    def _checked_size(self, recognizer: Recognizer) -> int:
        crop = recognizer.crop(portrait_crop(), CROP_LANDMARKS)
        expected = recognizer.embed([crop])
        try:
            rgb = torch.tensor(crop).flip(-1).permute(2, 0, 1)[None].float()
            error = np.linalg.norm(self.embedding(self.run(rgb)).numpy() - expected)
        except (RuntimeError, TypeError, ValueError, KeyError):
            error = np.float32("inf")
        if not error <= _TOLERANCE * np.linalg.norm(expected):
            raise ModelError(
                f"{recognizer.path} gives another embedding in PyTorch than in ONNX Runtime, so "
                "its gradient would be wrong. Export it again in opset 13 to 18, as a plain "
                "convolutional network."
            )
        return int(expected.shape[1])

    def weights(self) -> dict[str, Tensor]:
        """The graph's constants, under their ONNX names."""
        return {name: getattr(self, f"weight_{i}") for i, name in enumerate(self._weight_names)}

    def run(self, rgb: Tensor) -> Values:
        """Every value in the graph, for its own input: Nx3xHxW RGB in 0..255."""
        values = {name: weight.to(rgb.dtype) for name, weight in self.weights().items()}
        values |= self._settings | {self._input: rgb}
        for kind, attributes, inputs, output in self._nodes:
            values[output] = OPERATORS[kind].forward(attributes, *(values[x] for x in inputs))
        return values

    def embedding(self, values: Values) -> Tensor:
        """The raw NxE embedding of a `run`, in FP32 or better."""
        output: Tensor = values[self._output].flatten(1)
        return output.to(torch.promote_types(output.dtype, torch.float32))

    def input_gradient(self, values: Values, gradient: Tensor) -> Tensor:
        """The gradient of a `run`'s input, given its embedding's, without autograd."""
        varying = {self._input}
        for node in self._nodes:
            if varying.intersection(node.inputs):
                varying.add(node.output)
        last = values[self._output]
        gradients = {self._output: gradient.to(last.dtype).reshape(-1, *last.shape[1:])}
        for kind, attributes, inputs, output in reversed(self._nodes):
            if output not in gradients:
                continue
            call = Call(attributes, [values[name] for name in inputs], values[output])
            for index, name in enumerate(inputs):
                if name in varying:
                    part = OPERATORS[kind].backward(call, index, gradients[output])
                    gradients[name] = gradients[name] + part if name in gradients else part
        return gradients[self._input]

    def forward(self, rgb: Tensor, jitter: Tensor | None = None) -> Tensor:
        """`jitter` is Nx2x3: a misalignment, in coordinates that run from -1 to 1 over the crop."""
        return self.embedding(self.run(self._sampled(rgb, jitter)))

    def trace(self, rgb: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        """The embedding, and at each resolution the maps that residual blocks (or layers) give."""
        values = self.run(self._sampled(rgb, None))
        stages: dict[int, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
        for node in self._nodes:
            maps = values[node.output]
            if node.kind in ("Add", "Conv") and maps.ndim == 4 and maps.shape[2] > 1:
                stages[maps.shape[2]][node.kind].append(maps)
        return self.embedding(values), [each["Add"] or each["Conv"] for each in stages.values()]

    def _sampled(self, rgb: Tensor, jitter: Tensor | None) -> Tensor:
        grid = ((self.grid + 0.5) / rgb.shape[-1] * 2 - 1).expand(len(rgb), -1, -1, -1)
        with torch.autocast(rgb.device.type, enabled=False):  # BF16 cannot address single pixels
            if jitter is not None:
                grid = grid @ jitter[:, None, :, :2].mT + jitter[:, None, None, :, 2]
            seen = functional.grid_sample(
                rgb.to(grid) * 255, grid, "bilinear", "border", align_corners=False
            )
        return seen.contiguous(memory_format=torch.channels_last)
