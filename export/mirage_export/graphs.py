"""Traces the PyTorch networks into ONNX graphs with the runtime's inputs and outputs."""

import copy
import logging
import warnings
from typing import Any

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, OUTPUT_NAME, Network
from mirage_sdk.backends.model_folder import Precision
from mirage_sdk.detection.outputs import SCANNER_MULTIPLE

OPSET = 18  # TensorRT misreads some operators of later opsets without a word


class Deployed(nn.Module):
    """A network as the runtime calls it. Its weights keep their names under `network.`."""

    def __init__(self, network: nn.Module, precision: Precision = "fp32") -> None:
        super().__init__()
        self._dtype = torch.float16 if precision == "fp16" else torch.float32
        self.network = copy.deepcopy(network).eval()
        if precision != "fp32":
            _fold_batch_norms(self.network)  # their variances can exceed a narrow type's range
        self.network.to(self._dtype).requires_grad_(False)
        self.eval()

    def forward(
        self, pixels: Tensor, z: Tensor | None = None, strength: Tensor | None = None
    ) -> Tensor:
        if z is None or strength is None:
            detections: Tensor = self.network(pixels)
            return detections
        rgb = (pixels.float().permute(0, 3, 1, 2).flip(1) / 255).to(self._dtype)
        change: Tensor = self.network(rgb, z.to(self._dtype))[0]
        return (change * (strength * 255)[:, None, None, None]).flip(1).permute(0, 2, 3, 1)


def _fold_batch_norms(network: nn.Module) -> None:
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
            dynamic_shapes=shapes,
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    # Weights stay as trained, so that training can go on from the graph. Runtimes fold them.
    weights = deployed.state_dict().keys()
    optimizer.fold_constants(
        program.model,
        onnx_shape_inference=True,
        should_fold=lambda node: (
            False if any(x and x.name in weights for x in node.inputs) else None
        ),
    )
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
