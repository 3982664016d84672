"""What 0.4.0 stored still opens. Its own code, from the history, says what is right."""

import io
import os
import pickle
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch

from helpers import FACE, PORTRAIT, ROOT, YUNET, mirage, needs_shared, rms
from mirage_sdk import Protector
from mirage_train.checkpoint import Checkpoint
from mirage_train.weights import load_network

RELEASE = "965369f"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("old"), filter="data")
    return folder


def in_old(old, code):
    """The value of `result` after 0.4.0 has run the code."""
    code = f"import pickle, sys; from mirage_sdk import *\n{code}\n"
    code += "sys.stdout.buffer.write(pickle.dumps(result))"
    paths = {"PYTHONPATH": f"{old}{os.pathsep}{old / 'train'}"}
    command = [sys.executable, "-c", code]
    return pickle.loads(subprocess.check_output(command, cwd=old, env=os.environ | paths))


def test_a_format_1_folder_and_its_pickles_protect_as_they_did(old):
    protector, face, expected = in_old(
        old,
        "from mirage_sdk.self_check import read_portrait\n"
        "protector = Protector('mirage_sdk/weights', key='k', strength=0.9)\n"
        "result = protector, *protector.detect(x := read_portrait()), protector.process(x)",
    )
    frame, (changed,) = protector.process(PORTRAIT, faces=[face])
    assert rms(frame, expected.frame) < 0.05 < rms(frame, PORTRAIT)
    assert (changed.cosine, changed.weak) == (None, False)


@needs_shared
def test_a_pickle_with_yunet_opens(old):
    protector = in_old(old, f"result = Protector(detector=YuNetDetector({str(YUNET)!r}))")
    assert len(protector.process(PORTRAIT).faces) == 1


def test_the_old_checkpoint_exports_to_the_old_output(old, tmp_path):
    assert (
        mirage("export", "--generator", old / "checkpoints/generator.pt", "-o", tmp_path / "m") == 0
    )
    before, after = (
        Protector(folder, key="k").protect(PORTRAIT, faces=[FACE])
        for folder in (old / "mirage_sdk/weights", tmp_path / "m")
    )
    assert rms(before, after) < 0.1


def test_the_old_folder_can_be_trained_on(old):
    inputs = torch.rand(1, 3, 112, 112), torch.ones(1, 128)
    from_folder, from_checkpoint = (
        load_network(old / name, "generator")[0](*inputs)[0]
        for name in ("mirage_sdk/weights", "checkpoints/generator.pt")
    )
    torch.testing.assert_close(from_folder, from_checkpoint, atol=1e-3, rtol=0)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_weight_keeps_its_optimizer_state(old, tmp_path, version):
    names, state = in_old(
        old,
        "from mirage_train.generator import *; from mirage_train.presets import PAPER\n"
        "from mirage_train.checkpoint import first_format_with as age\n"
        f"net = Generator(PAPER); kept = lambda name: age(name) <= {version}\n"
        "result = (sorted(filter(kept, dict(net.named_parameters())), key=age),\n"
        "    {'network.' + k: v for k, v in net.state_dict().items() if kept(k)})",
    )
    stored = {
        "format_version": version,
        "provenance": {"preset": "paper", "images_seen": 8},
        "state": state,
        "images_seen": 8,
        "optimizers": [{"state": dict(enumerate(names))}],
    }
    torch.save(stored, path := tmp_path / "checkpoint.pt")
    checkpoint, (network, _) = Checkpoint.load(path), load_network(path, "generator")
    order, moved = list(dict(network.named_parameters())), checkpoint.optimizers[0]["state"]
    assert {order[at]: name for at, name in moved.items()} == {name: name for name in names}
    torch.testing.assert_close({name: checkpoint.state[name] for name in state}, state)
    features = torch.tensor(np.ones((1, 96, 7, 7), np.float32))
    assert version > 1 or torch.equal(network.low_band.deeper_7(features), features)
