"""Writes a trained guide as an ordinary recognizer, which is then exported as a user's is."""

from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from mirage_export.graphs import OPSET, fold_batch_norms
from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_train.networks.guide import INPUT_MEAN, INPUT_SPREAD, Guide, InvertedResidual


class _Graph:
    """PyTorch's exporter would use more kinds of operator than a recognizer may have."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def add(self, kind: str, *inputs: str | Tensor, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._weight(each) for each in inputs]
        output = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def _weight(self, weight: Tensor) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(weight.detach().half().numpy(), name))
        return self.add("Cast", name, to=TensorProto.FLOAT)

    def layer(self, layer: nn.Module, x: str) -> str:
        if isinstance(layer, nn.Conv2d):
            assert layer.bias is not None
            window = {"strides": layer.stride, "pads": layer.padding * 2, "group": layer.groups}
            return self.add("Conv", x, layer.weight, layer.bias, **window)
        if isinstance(layer, nn.SiLU):
            return self.add("Mul", x, self.add("Sigmoid", x))
        if isinstance(layer, InvertedResidual):
            return self.add("Add", x, self.layer(layer.body, x))
        for child in layer.children():
            x = self.layer(child, x)
        return x


@torch.no_grad()
def write_recognizer(guide: Guide, path: Path) -> None:
    """Save the guide, whose batch norms this folds in, with FP16 weights."""
    fold_batch_norms(guide)
    graph = _Graph()
    x = graph.add("Sub", "rgb", torch.tensor([INPUT_MEAN]))
    x = graph.add("Mul", x, torch.tensor([1 / INPUT_SPREAD]))
    for part in (guide.stem, guide.stages, guide.head):
        x = graph.layer(part, x)
    # The last norm follows the mean, so its scale can join the places and its shift the bias.
    shift = guide.norm(torch.zeros(1, guide.norm.num_features, 1, 1))
    scale = guide.norm(torch.ones_like(shift)) - shift
    x = graph.add(
        "Flatten", graph.add("GlobalAveragePool", graph.add("Mul", x, guide.places * scale))
    )
    weight, bias = guide.project.weight.flatten(1), guide.project(shift).flatten()
    x = graph.add("Gemm", x, weight, bias, transB=1)
    rgb = helper.make_tensor_value_info("rgb", TensorProto.FLOAT, ["N", 3, CROP_SIZE, CROP_SIZE])
    embedding = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["N", len(bias)])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "guide", [rgb], [embedding], graph.weights),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    onnx.save(model, path)
