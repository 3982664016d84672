import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from helpers import FACE, PORTRAIT, ROOT, SHARED, mirage, needs_shared
from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_sdk.imaging.geometry import CROP_LANDMARKS, align, cut
from mirage_train.checkpoint import Checkpoint, first_format_with
from mirage_train.data.faces import fingerprint
from mirage_train.networks.surrogate import Surrogate
from mirage_train.tasks.base import descend
from mirage_train.weights import load_network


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
    assert "adversarial" in log(tmp_path)[0]
    assert mirage(*command, "-o", tmp_path, "--preset", "detector") == 1


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_older_format_opens_whole_and_resumes(command, tmp_path, version):
    command += ["-o", tmp_path, "--init", "shipped", "--images"]
    assert mirage(*command, 4) == 0
    stored = torch.load(path := tmp_path / "checkpoint.pt")
    added = [name for name in stored["state"] if first_format_with(name) > version]
    weights = sum(
        name.startswith("network") and name.endswith(("weight", "bias")) for name in added
    )
    stored["state"] = {name: each for name, each in stored["state"].items() if name not in added}
    del stored["optimizers"][version + 1 :]
    for _ in range(weights):
        del stored["optimizers"][0]["state"][
            stored["optimizers"][0]["param_groups"][0]["params"].pop()
        ]
    torch.save(stored | {"format_version": version}, path)

    network, features = load_network(path, "generator")[0], torch.rand(1, 96, 7, 7)
    assert version == 2 or torch.equal(network.low_band.deeper_7(features), features)
    assert not network.tint(features[:, :32]).any()
    assert mirage(*command, 8, "--learning-rate", 0) == 0
    resumed = state(tmp_path)
    kept = {name: each for name, each in stored["state"].items() if name.startswith("network.")}
    torch.testing.assert_close({name: resumed.state[name] for name in kept}, kept)
    for index, before in stored["optimizers"][0]["state"].items():
        after = resumed.optimizers[0]["state"][index]
        assert [each.shape for each in after.values()] == [each.shape for each in before.values()]


def test_the_cache_follows_the_photos_contents(photos, tmp_path):
    copies = sorted(shutil.copytree(photos, tmp_path / "a", copy_function=shutil.copy).iterdir())
    assert fingerprint(copies) == fingerprint(sorted(photos.iterdir()))
    copies[0].write_bytes(copies[1].read_bytes())
    assert fingerprint(copies) != fingerprint(sorted(photos.iterdir()))


def test_a_new_run_first_teaches_the_encoder(command, tmp_path):
    assert mirage(*command, "-o", tmp_path, "--images", 400, "--study", 384) == 0
    assert mirage(*command, "-o", tmp_path / "short", "--images", 16, "--study", 384) == 0
    assert log(tmp_path)[-1]["code"] < 0.8 * log(tmp_path / "short")[-1]["code"]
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


def descend_together(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    weight = torch.nn.Parameter(torch.zeros(1))
    descend(((weight * (0.2, 0.6)[rank]).sum(), torch.optim.SGD([weight], 1)))
    (folder / str(rank)).write_text(str(weight.item()))


def test_gradients_are_averaged_over_processes(tmp_path):
    torch.multiprocessing.spawn(descend_together, (tmp_path,), 2)
    assert [float((tmp_path / rank).read_text()) for rank in "01"] == pytest.approx([-0.4, -0.4])


@pytest.mark.parametrize("path", sorted((ROOT / "checkpoints").glob("*.pt")))
def test_stored_checkpoints_open(path):
    network, provenance = load_network(path, "generator")
    assert provenance["images_seen"] > 0
    assert network(torch.rand(1, 3, 112, 112), torch.ones(1, 128))[0].isfinite().all()


def test_a_surrogates_gradient_is_right(recognizer):
    surrogate = Surrogate(Recognizer(recognizer)).double()
    surrogate.grid = surrogate.grid.double()
    image, direction = torch.rand(2, 1, 3, 112, 112).double()
    (gradient,) = torch.autograd.grad(surrogate(image.requires_grad_()).sum(), image)
    slope = (surrogate(image + 1e-3 * direction) - surrogate(image - 1e-3 * direction)).sum() / 2e-3
    assert (gradient * direction).sum().item() == pytest.approx(slope.item(), rel=0.02)


@needs_shared
@pytest.mark.parametrize("path", sorted(SHARED.glob("models/surrogates/*.onnx")))
def test_surrogates_match_onnx_runtime(path):
    crop, recognizer = cut(PORTRAIT, align(FACE.landmarks)), Recognizer(path)
    expected = recognizer.embed([recognizer.crop(crop, CROP_LANDMARKS)])
    actual = Surrogate(recognizer)(torch.tensor(crop).flip(-1).permute(2, 0, 1)[None] / 255)
    assert np.abs(actual.numpy() - expected).max() < 0.01 * np.abs(expected).max()
