"""The hand-written backward pass against autograd, and the operators against ONNX Runtime."""

from dataclasses import astuple

import numpy as np
import onnx
import pytest
import torch

from helpers import ROOT
from mirage_export.onnx_folder import load_networks
from mirage_sdk import ModelError
from mirage_sdk.backends.choose import open_backend
from mirage_sdk.backends.contract import AIM_SIZE, Controls
from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.backends.self_check import probe_inputs
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_train.networks import operators
from mirage_train.networks.fields import gaussian_rows
from mirage_train.networks.step import as_rgb
from mirage_train.networks.surrogate import Surrogate

WEIGHTS = {
    "first": (4, 3, 8, 8),
    "dense": (4, 4, 3, 3),
    "even": (4, 4, 2, 2),
    "each": (4, 1, 3, 3),
    "slope": (4, 1, 1),
    "row": (4,),
    "matrix": (4, 4),
}
LAYERS = [
    "y = Conv <pads = [1, 1, 1, 1]> (x, dense, row)",
    "y = Conv <pads = [0, 1, 3, 0]> (x, dense)",
    'y = Conv <auto_pad = "SAME_UPPER"> (x, even)',
    'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, dense)',
    "y = Conv <group = 4, strides = [2, 2], pads = [1, 1, 1, 1]> (x, each)",
    "y = Conv <dilations = [2, 2]> (x, dense)",
    "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
    "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)",
    "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)",
    "y = Pad (x, pads)",
    'y = Pad <mode = "reflect"> (x, pads)',
    'y = Pad <mode = "edge"> (x, pads)',
    "y = BatchNormalization (x, row, row, row, positive)",
    "y = PRelu (x, slope)",
    "a = Relu (x) b = Clip (x, low, high) y = Concat <axis = 1> (a, b)",
    "a = Sigmoid (x) y = Mul (x, a)",
    "a = GlobalAveragePool (x) b = Sigmoid (a) c = Div (x, b) y = Sub (c, a)",
    "a = GlobalAveragePool (x) b = Flatten (a) y = Gemm <alpha = 2.0, beta = 0.5> (b, matrix, row)",
]


def recognizer_with(layers, folder):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 13]>
        one (float[N, 3, 112, 112] rgb) => (float[N, E] embedding) {{
            x = Conv <strides = [8, 8]> (rgb, first)
            {layers}
            embedding = Flatten (y)
        }}""")
    random = np.random.default_rng(0)
    weights = {name: np.float32(random.normal(0, 1, shape)) for name, shape in WEIGHTS.items()}
    weights["first"] = (weights["first"] - weights["first"].mean((1, 2, 3), keepdims=True)) / 500
    weights |= {"positive": np.float32([1, 2, 3, 4]), "pads": np.array([0, 0, 1, 2, 0, 0, 3, 0])}
    weights |= {"low": np.float32(-0.2), "high": np.float32(0.3)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(value), name) for name, value in weights.items()
    )
    onnx.save(model, folder / "one.onnx")
    return Recognizer(folder / "one.onnx")


@pytest.mark.parametrize("layers", LAYERS)
def test_each_operator_and_its_gradient(layers, tmp_path):
    surrogate = Surrogate(recognizer_with(layers, tmp_path))  # which compares with ONNX Runtime
    rgb = (torch.rand(2, 3, 112, 112, dtype=torch.float64) * 255).requires_grad_()
    embedding = surrogate.embedding(values := surrogate.run(rgb))
    (expected,) = torch.autograd.grad(embedding, rgb, slope := torch.randn_like(embedding))
    torch.testing.assert_close(surrogate.input_gradient(values, slope), expected)


def test_a_graph_that_would_be_misread_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(operators.OPERATORS, "Relu", operators.OPERATORS["Identity"])
    with pytest.raises(ModelError, match="another embedding"):
        Surrogate(recognizer_with("y = Relu (x)", tmp_path))
    with pytest.raises(ModelError, match="uses Tanh"):
        Surrogate(recognizer_with("y = Tanh (x)", tmp_path))


def test_the_shipped_step_descends_autograds_gradient():
    step = load_networks(SHIPPED, SHIPPED, [ROOT / "checkpoints/guide.pt"])[0]["step"]
    bgr, state, aim, _ = probe_inputs("step")
    state[:, 3:] = 0
    settings = Controls(1.2, 0.5, 0.9, -1.02, 0.3, -0.6, 0.6)
    controls = np.array([astuple(settings)] * len(bgr), np.float32)
    output = open_backend("cpu").run("step", bgr, state, aim, controls)

    fields, (guide,) = step.fields, step.panel.members
    maps, canvas = (
        torch.tensor(state[:, :3], requires_grad=True),
        fields.canvas(as_rgb(torch.tensor(bgr))),
    )
    motion = fields.motion(canvas, maps) * settings.amount
    changed = fields.changed(canvas, motion, gaussian_rows(fields.axis, settings.softening + 0.3))
    rows, columns = (
        gaussian_rows((fields.axis - 55.5) * zoom + 55.5 + shift, settings.blur)
        for zoom, shift in ((-settings.zoom, settings.down), (settings.zoom, settings.right))
    )
    seen = rows @ changed.clamp(0, 1) @ columns.T * 255
    embedding = torch.nn.functional.normalize(guide.embedding(guide.run(seen)))
    size = embedding.shape[1]
    loss = (embedding * torch.tensor(aim[:, :size])).sum()
    (gradient,) = torch.autograd.grad(loss + fields.visibility(canvas, motion, changed).sum(), maps)

    momentum = output[:, :-AIM_SIZE].reshape(-1, 12, 112, 112)[:, 3:6]
    assert np.abs(momentum - fields.shaped(gradient * fields.windows).numpy()).max() < 0.02
    assert np.allclose(output[:, -AIM_SIZE:][:, :size], embedding.detach(), atol=1e-4)
