import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from helpers import FACE, PORTRAIT, ROOT, SHARED, mirage, needs_shared
from mirage_sdk import ModelError
from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, cut
from mirage_train.checkpoint import Checkpoint
from mirage_train.data.faces import FaceData, fingerprint
from mirage_train.loop import Run, train
from mirage_train.networks.surrogate import Surrogate
from mirage_train.tasks.base import Losses, Task
from mirage_train.weights import load_network, part_trained_by


@pytest.fixture
def command(photos, recognizer):
    common = ["train", photos, "--surrogates", recognizer, "--device", "cpu", "--batch", 4]
    return [str(part) for part in common]


def state(run):
    return Checkpoint.load(run / "checkpoint.pt")


def log(run):
    return [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]


def test_a_run_stopped_by_time_or_by_a_kill_ends_as_an_unbroken_one(command, tmp_path):
    command += ["--init", "shipped", "--images", "32"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert mirage(*command, "-o", whole) == 0
    assert mirage(*command, "-o", broken, "--minutes", 0) == 0
    assert state(broken).images_seen == 4
    with subprocess.Popen(
        [sys.executable, "-m", "mirage_sdk", *command, "-o", broken, "--save-every", "0"]
    ) as process:
        while len(list(broken.glob("sheet_*.png"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert 4 < state(broken).images_seen < 32
    assert mirage(*command, "-o", broken) == 0
    torch.testing.assert_close(state(broken).state, state(whole).state, atol=1e-4, rtol=1e-3)


def test_fine_tuning_starts_from_the_shipped_weights(command, tmp_path):
    assert (
        mirage(*command, "-o", tmp_path, "--init", "shipped", "--images", 4, "--learning-rate", 0)
        == 0
    )
    (shipped, origin), (tuned, provenance) = (
        load_network(p, "generator") for p in (SHIPPED, tmp_path)
    )
    torch.testing.assert_close(dict(tuned.named_parameters()), dict(shipped.named_parameters()))
    assert provenance["images_seen"] == origin["images_seen"] + 4
    assert "identity" in log(tmp_path)[0]
    assert provenance["settings"]["images"] == 4
    assert mirage(*command, "-o", tmp_path, "--preset", "detector") == 1


def test_a_checkpoint_that_lacks_a_layer_is_refused(command, tmp_path):
    assert mirage(*command, "-o", tmp_path, "--init", "shipped", "--images", 4) == 0
    checkpoint = state(tmp_path)
    del checkpoint.state["network.low_band.deeper_14.out.weight"]
    checkpoint.save(tmp_path / "checkpoint.pt")
    with pytest.raises(ModelError, match="lack low_band"):
        load_network(tmp_path, "generator")


def test_the_guide_learns_its_teacher(command, tmp_path):
    command += ["--preset", "guide", "-o", tmp_path, "--images"]
    assert mirage(*command, 8) == mirage(*command, 160) == 0
    first, last = log(tmp_path)
    assert last["cosine"] > first["cosine"] + 0.1
    assert load_network(tmp_path, "guide")[0](torch.rand(1, 3, 112, 112)).shape == (1, 128)


def test_cached_embeddings_follow_the_recognizers_json(photos, recognizer, tmp_path):
    data = FaceData([photos], SimpleNamespace(detect=lambda *_: [FACE]), tmp_path)
    copy = Path(shutil.copy(recognizer, tmp_path))
    before = data.embeddings(Recognizer(copy))
    layout = {"size": [112, 112], "landmarks": (CROP_LANDMARKS + 9).tolist()}
    copy.with_suffix(".json").write_text(json.dumps(layout))
    assert not np.allclose(data.embeddings(Recognizer(copy)), before)


def test_the_cache_follows_the_photos_contents(photos, tmp_path):
    copies = sorted(shutil.copytree(photos, tmp_path / "a", copy_function=shutil.copy).iterdir())
    assert fingerprint(copies) == fingerprint(sorted(photos.iterdir()))
    copies[0].write_bytes(copies[1].read_bytes())
    assert fingerprint(copies) != fingerprint(sorted(photos.iterdir()))


def test_a_new_run_first_teaches_the_encoder(command, tmp_path):
    assert mirage(*command, "-o", tmp_path, "--images", 400, "--encoder-images", 384) == 0
    assert mirage(*command, "-o", tmp_path / "short", "--images", 16, "--study", 384) == 0
    assert log(tmp_path)[-1]["encoder"] < 0.8 * log(tmp_path / "short")[-1]["encoder"]
    assert "identity" in log(tmp_path)[-1]
    assert "identity" not in log(tmp_path / "short")[-1]


def test_the_paper_preset_trains_on_its_five_terms(command, tmp_path):
    weights = {}
    for layer in (0, 2, 5, 7, 10, 12, 14):  # VGG's layout, narrowed
        weights[f"features.{layer}.weight"] = torch.randn(4, 4 if layer else 3, 3, 3) * 0.2
        weights[f"features.{layer}.bias"] = torch.ones(4)
    save_file(weights, tmp_path / "vgg")
    assert (
        mirage(
            *command, "-o", tmp_path, "--preset", "paper", "--vgg", tmp_path / "vgg", "--images", 8
        )
        == 0
    )
    assert all(
        log(tmp_path)[0][t] > 0
        for t in ("fac", "attribute", "reconstruction", "perceptual", "adversarial")
    )


def test_the_detector_learns(photos, tmp_path):
    labels = {
        str(path): [{"box": FACE.box, "landmarks": FACE.landmarks.tolist()}]
        for path in photos.iterdir()
    }
    (tmp_path / "faces.json").write_text(json.dumps(labels))
    arguments = [
        "train",
        tmp_path,
        "-o",
        tmp_path / "run",
        "--preset",
        "detector",
        "--batch",
        8,
        "--images",
    ]
    for images in (80, 500, 580):
        assert mirage(*arguments, images) == 0
    first, _, last = log(tmp_path / "run")
    assert last["heat"] < first["heat"]
    assert last["points"] < 0.7 * first["points"]


def test_two_processes_train_one_model(command, tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
    ]
    arguments = [
        *command,
        "-o",
        tmp_path,
        "--init",
        "shipped",
        "--images",
        "16",
        "--save-every",
        "0",
    ]
    subprocess.run([*torchrun, "-m", "mirage_sdk", *arguments], check=True, timeout=300)
    assert [line["images"] for line in log(tmp_path)] == [8, 16]


class Slopes(Task):
    """Each process has a loss of its own slope."""

    batch_size = 1

    def __init__(self, slope):
        super().__init__(torch.device("cpu"))
        self.slope, self.network = slope, torch.nn.Linear(1, 1, bias=False)
        self.optimizers = [torch.optim.SGD(self.parameters(), 1)]

    def forward(self, images_seen, random):
        return Losses(self.network.weight.sum() * self.slope, {})

    def sheet(self):
        return PORTRAIT


def descend_together(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    train(task := Slopes((0.2, 0.6)[rank]), Run(folder, images=2), {})
    (folder / str(rank)).write_text(str(task.network.weight.grad.item()))
    os._exit(0)  # gloo's threads can abort an orderly exit, which is not what is tested


def test_gradients_are_averaged_over_processes(tmp_path):
    torch.multiprocessing.spawn(descend_together, (tmp_path,), 2)
    assert [float((tmp_path / rank).read_text()) for rank in "01"] == pytest.approx([0.4, 0.4])


@pytest.mark.parametrize("path", sorted((ROOT / "checkpoints").glob("*.pt")))
def test_stored_checkpoints_open(path):
    part = part_trained_by(Checkpoint.load(path).provenance["preset"])
    manifest = json.loads((SHIPPED / "manifest.json").read_text())
    assert load_network(path, part)[1] == manifest["provenance"][part]


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("models/surrogates/*.onnx")))
def test_surrogates_match_onnx_runtime(path):
    crop, recognizer = cut(PORTRAIT, align(FACE.landmarks)), Recognizer(path)
    expected = recognizer.embed([recognizer.crop(crop, CROP_LANDMARKS)])
    actual = Surrogate(recognizer)(torch.tensor(crop).flip(-1).permute(2, 0, 1)[None] / 255)
    assert np.abs(actual.numpy() - expected).max() < 0.01 * np.abs(expected).max()
