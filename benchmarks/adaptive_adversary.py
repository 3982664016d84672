"""Trains what an adversary with the public weights could: a denoiser, and a tuned recognizer.

python benchmarks/adaptive_adversary.py PHOTOS CHECKPOINT SURROGATE.onnx YUNET.onnx CACHE OUTPUT

Give OUTPUT/denoiser.onnx and OUTPUT/tuned.onnx to `mirage evaluate`. The denoiser goes on from the
checkpoint's restorer, which has watched the whole of the generator's training.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from mirage_sdk import Protector, YuNetDetector
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_train.checkpoint import Checkpoint
from mirage_train.data.faces import FaceData
from mirage_train.networks.restorer import Restorer
from mirage_train.networks.surrogate import Surrogate
from mirage_train.optimizer import MuonAdamW
from mirage_train.tasks.base import descend

BATCH, DENOISER_STEPS, RECOGNIZER_STEPS = 16, 500, 200
TUNING_RATE = 4e-3  # of each tensor's RMS, since folded batch norms leave them at any scale


def pairs(data: FaceData, steps: int, optimizer: torch.optim.Optimizer) -> Iterator[list[Tensor]]:
    """Indices, clean faces and protected ones under fresh keys, while the rate falls to zero."""
    random, protector = np.random.default_rng(0), Protector("cpu")
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for step in range(steps):
        indices = random.integers(len(data.crops), size=BATCH)
        clean = data.augmented(indices, random)
        both = clean, protector.with_key(f"adversary {step}").protect_crops(clean)
        yield [indices, *(torch.tensor(x).flip(-1).permute(0, 3, 1, 2) / 255 for x in both)]
        schedule.step()


class Denoiser(nn.Module):
    """Nx112x112x3 float BGR in 0..255, in and out."""

    def __init__(self, restorer: Restorer) -> None:
        super().__init__()
        self.restorer = restorer

    def forward(self, bgr: Tensor) -> Tensor:
        rgb = self.restorer.restore(bgr.permute(0, 3, 1, 2).flip(1) / 255)
        return rgb.flip(1).permute(0, 2, 3, 1) * 255


def train_denoiser(data: FaceData, checkpoint: Path, output: Path) -> None:
    denoiser = Denoiser(Restorer())
    denoiser.load_state_dict(Checkpoint.load(checkpoint).state, strict=False)
    optimizer = MuonAdamW(denoiser.parameters(), 1e-3, weight_decay=0.05)
    for _, clean, protected in pairs(data, DENOISER_STEPS, optimizer):
        descend((denoiser.restorer.lesson(clean, protected)[0], optimizer))
    example = torch.zeros(1, 112, 112, 3)
    torch.onnx.export(denoiser.eval(), (example,), output, external_data=False, verbose=False)


def tune_recognizer(data: FaceData, path: Path, output: Path) -> None:
    """Teach the recognizer to give a face's clean embedding, whether or not it is protected."""
    recognizer = Recognizer(path)
    surrogate, targets = Surrogate(recognizer), torch.tensor(data.embeddings(recognizer))
    weights = {
        name: each.requires_grad_()
        for name, each in surrogate.weights().items()
        if each.ndim in (2, 4) and len(each) > 3
    }
    optimizer = torch.optim.Adam(
        {"params": [each], "lr": TUNING_RATE * each.std().item()} for each in weights.values()
    )
    for indices, clean, protected in pairs(data, RECOGNIZER_STEPS, optimizer):
        seen = surrogate(torch.cat([clean[: BATCH // 4], protected[BATCH // 4 :]]))
        descend((1 - torch.cosine_similarity(seen, targets[indices]).mean(), optimizer))
    model = onnx.load(path)
    for stored in (each for each in model.graph.initializer if each.name in weights):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(stored.data_type)
        tuned = weights[stored.name].detach().numpy().astype(dtype)
        stored.CopyFrom(onnx.numpy_helper.from_array(tuned, stored.name))
    onnx.save(model, output)
    if path.with_suffix(".json").exists():
        shutil.copy(path.with_suffix(".json"), output.with_suffix(".json"))


def main(
    photos: Path, checkpoint: Path, surrogate: Path, yunet: Path, cache: Path, output: Path
) -> None:
    data = FaceData([photos], YuNetDetector(yunet), cache)
    output.mkdir(parents=True)
    train_denoiser(data, checkpoint, output / "denoiser.onnx")
    tune_recognizer(data, surrogate, output / "tuned.onnx")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
