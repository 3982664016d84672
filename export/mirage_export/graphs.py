"""Traces the PyTorch networks into ONNX graphs with the runtime's inputs and outputs."""

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import Tensor, nn

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, OUTPUT_NAME, Network
from mirage_sdk.backends.model_folder import Precision
from mirage_sdk.detection.outputs import SCANNER_MULTIPLE
from mirage_train.networks.fields import Fields
from mirage_train.networks.generator import Generator
from mirage_train.networks.step import Panel, Step, as_rgb

OPSET = 18  # TensorRT misreads some operators of later opsets without a word


class Deployed(nn.Module):
    """A network as the runtime calls it. Its weights keep their names under `network.`."""

    def __init__(self, network: nn.Module, precision: Precision = "fp32") -> None:
        super().__init__()
        self._dtype = torch.float16 if precision == "fp16" else torch.float32
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        if isinstance(network, Panel | Step):
            for panel in (each for each in self.modules() if isinstance(each, Panel)):
                panel.precision = self._dtype
        elif precision != "fp32":
            fold_batch_norms(self.network)  # their variances can exceed a narrow type's range
            for part in [*self.network.children()] if isinstance(network, Generator) else [self]:
                if not isinstance(part, Fields):
                    part.to(self._dtype)
        self.requires_grad_(False).eval()

    def forward(self, *inputs: Tensor) -> Tensor:
        if not isinstance(self.network, Generator):
            result: Tensor = self.network(*inputs)
            return result
        bgr, z, *strength = inputs
        output: Tensor = self.network(as_rgb(bgr).to(self._dtype), z.to(self._dtype))[0]
        if not strength:
            return output
        return (output * (strength[0] * 255)[:, None, None, None]).flip(1).permute(0, 2, 3, 1)


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution before it, in place."""
    for block in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index in range(1, len(block)):
            layer, norm = block[index - 1], block[index]
            if isinstance(layer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                block[index - 1] = nn.utils.fuse_conv_bn_eval(layer, norm)
                block[index] = nn.Identity()


def to_onnx(name: Network, deployed: Deployed, example: list[Array]) -> bytes:
    """The serialised graph. `example` needs a batch of two or more, or the batch would be fixed."""
    batch = torch.export.Dim("batch")
    shapes: list[dict[int, Any]] = [{0: batch} for _ in example]
    if name == "scanner":
        shapes[0] |= {
            2: SCANNER_MULTIPLE * torch.export.Dim("rows"),
            3: SCANNER_MULTIPLE * torch.export.Dim("columns"),
        }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns about its own internals
        program = torch.onnx.export(
            deployed,
            tuple(torch.from_numpy(each) for each in example),
            input_names=INPUT_NAMES[name],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=(tuple(shapes),),
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Weights stay as trained, so that training can go on from the graph. Runtimes fold them.
    weights = {name for name, _ in (*deployed.named_parameters(), *deployed.named_buffers())}
    optimizer.fold_constants(
        program.model,
        onnx_shape_inference=True,
        should_fold=lambda node: (
            False if any(x and x.name in weights for x in node.inputs) else None
        ),
    )
    passes.CommonSubexpressionEliminationPass()(program.model)
    optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    # The exporter's notes hold stack traces with the paths of this machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    model.ir_version = 8  # the oldest that has this opset, for the parsers on Jetson
    onnx.checker.check_model(model, full_check=True)
    serialised: bytes = model.SerializeToString()
    return serialised
