import json

import numpy as np
import onnx
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import FACE, PORTRAIT, ROOT, mirage, rms
from mirage_export import onnx_folder
from mirage_export.graphs import Deployed
from mirage_export.guide_recognizer import write_recognizer
from mirage_sdk import Protector
from mirage_sdk.backends.model_folder import SHIPPED, ModelFolder
from mirage_sdk.backends.self_check import TOLERANCES, difference, probe_inputs
from mirage_sdk.evaluation.recognizer import Recognizer, similarities
from mirage_sdk.imaging.geometry import CROP_LANDMARKS
from mirage_train.weights import load_network


def test_export_gives_a_folder_that_protects_as_the_shipped_one(protector, tmp_path):
    assert mirage("export", "-o", tmp_path / "model") == 0
    assert (
        rms(
            Protector(tmp_path / "model", key="test").protect(PORTRAIT), protector.protect(PORTRAIT)
        )
        < 0.1
    )
    manifest = json.loads((tmp_path / "model/manifest.json").read_text())
    assert (manifest["format_version"], len(manifest["sha256"])) == (2, 11)
    assert manifest["provenance"]["generator"]["preset"] == "release"
    for path in (tmp_path / "model").glob("*.onnx"):
        model = onnx.load(path)
        assert [each.version for each in model.opset_import] == [18]
        assert all(each.type.tensor_type.shape.dim[0].dim_param for each in model.graph.input)
        assert b"site-packages" not in path.read_bytes()
    assert mirage("export", "-o", tmp_path / "model") == 1


def test_a_model_made_for_ones_own_recognizers_protects_against_them(recognizer, tmp_path):
    write_recognizer(load_network(ROOT / "checkpoints/guide.pt", "guide")[0], tmp_path / "own.onnx")
    layout = {"size": [112, 112], "landmarks": (CROP_LANDMARKS * 1.04 - 3).tolist()}
    (tmp_path / "own.json").write_text(json.dumps(layout))
    paths = tmp_path / "own.onnx", recognizer
    assert mirage("export", "--guide", *paths, "-o", tmp_path / "model") == 0
    frame, (face,) = Protector(tmp_path / "model", key="k").process(PORTRAIT, faces=[FACE])
    cosines = [
        similarities(
            *(each.embed([each.crop(x, FACE.landmarks)]) for x in (PORTRAIT, frame))
        ).item()
        for each in map(Recognizer, paths)
    ]
    assert cosines[0] < 0.3
    assert face.cosine == pytest.approx(np.mean(cosines), abs=0.05)


def test_export_fails_if_a_graph_differs_from_pytorch(tmp_path, monkeypatch, capsys):
    def slightly_wrong(name, *_):
        model = onnx.load(SHIPPED / f"{name}.fp32.onnx")
        for each in model.graph.initializer:
            if each.name == "network.flow.head.weight":
                each.raw_data = (onnx.numpy_helper.to_array(each) * 3).tobytes()
        return model.SerializeToString()

    monkeypatch.setattr(onnx_folder, "to_onnx", slightly_wrong)
    monkeypatch.setattr(onnx_folder, "quantised", lambda graph: graph)
    assert mirage("export", "-o", tmp_path / "model") == 1
    assert "fp32 field_generator" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


class LargestHalf(TorchDispatchMode):
    value = 0.0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if (
            isinstance(result, torch.Tensor)
            and result.dtype == torch.float16
            and "empty" not in str(function)
        ):
            self.value = max(self.value, result.abs().max().item())
        return result


@pytest.mark.parametrize("name", ModelFolder(SHIPPED).networks)
def test_true_fp16_is_accurate_and_far_from_overflow(name):
    """ONNX Runtime computes FP16 graphs in FP32 on a CPU, so PyTorch has to show this."""
    inputs = [torch.from_numpy(each) for each in probe_inputs(name)]
    network = onnx_folder.load_networks(SHIPPED, SHIPPED, [ROOT / "checkpoints/guide.pt"])[0][name]
    half, full = Deployed(network, "fp16"), Deployed(network)
    extremes = torch.zeros_like(inputs[0])
    extremes[1], extremes[2, ..., ::3] = 255, 255
    extremes[3] = torch.from_numpy(np.random.default_rng(0).integers(0, 2, extremes[3].shape) * 255)
    with LargestHalf() as largest:
        assert (
            difference(name, half(*inputs).numpy(), full(*inputs).numpy())
            < TOLERANCES["fp16"][name]
        )
        assert half(extremes, *inputs[1:]).isfinite().all()
    assert 0 < largest.value < 65504 / 16
