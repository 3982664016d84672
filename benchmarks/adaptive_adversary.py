"""Trains what an adversary with the public weights could: a denoiser, and a tuned recognizer.

python benchmarks/adaptive_adversary.py PHOTOS SURROGATE.onnx CACHE OUTPUT

Give OUTPUT/denoiser.onnx and OUTPUT/tuned.onnx to `mirage evaluate`.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from mirage_sdk import Protector
from mirage_sdk.arrays import Array
from mirage_sdk.detection.builtin import BuiltinDetector
from mirage_sdk.evaluation.recognizer import Recognizer
from mirage_train.data.faces import FaceData
from mirage_train.networks.discriminator import with_detail
from mirage_train.networks.layers import Merge, Residual, conv_block
from mirage_train.networks.surrogate import Surrogate
from mirage_train.optimizer import MuonAdamW, has_bf16

FACES, BATCH, DENOISER_STEPS, RECOGNIZER_STEPS = 2400, 16, 600, 200
TUNING_RATE = 4e-3  # of each tensor's RMS, since folded batch norms leave them at any scale
TYPICAL_CHANGE = 1 / 40
Examples = tuple[Array, Array, Array]  # indices into the data, clean crops and protected ones


def protected_examples(data: FaceData) -> Examples:
    """Each batch of faces has a key of its own."""
    random, protector = np.random.default_rng(0), Protector("cpu", threads=1)
    indices = random.permutation(len(data.crops))[:FACES]
    clean = data.augmented(indices, random)
    batches = np.array_split(clean, max(len(clean) // BATCH, 1))
    return (
        indices,
        clean,
        np.concatenate(
            [
                protector.with_key(f"adversary {number}").protect_crops(x)
                for number, x in enumerate(batches)
            ]
        ),
    )


def learn(
    examples: Examples, steps: int, optimizer: torch.optim.Optimizer, loss_of: Callable[..., Tensor]
) -> None:
    """`loss_of` takes indices, clean faces, and inputs of which three in four are protected."""
    random = np.random.default_rng(0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        drawn = random.integers(len(examples[0]), size=BATCH)
        indices, *crops = (each[drawn] for each in examples)
        clean, protected = (torch.tensor(x).flip(-1).permute(0, 3, 1, 2) / 255 for x in crops)
        with torch.autocast("cpu", torch.bfloat16, has_bf16(clean.device)):
            loss = loss_of(
                indices, clean, torch.cat([clean[: BATCH // 4], protected[BATCH // 4 :]])
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


class Denoiser(nn.Module):
    """A U-Net that guesses the change. Nx112x112x3 float BGR in 0..255, in and out."""

    def __init__(self) -> None:
        super().__init__()
        self.to_56 = conv_block(6, 16, stride=2, kernel=4)
        self.to_28 = nn.Sequential(conv_block(16, 32, stride=2), Residual(32))
        self.to_14 = nn.Sequential(conv_block(32, 64, stride=2), Residual(64))
        self.to_7 = nn.Sequential(conv_block(64, 96, stride=2), Residual(96))
        self.position = nn.Parameter(torch.randn(1, 32, 28, 28) * 0.1)
        self.merge_14, self.merge_28, self.merge_56 = Merge(96, 64), Merge(64, 32), Merge(32, 16)
        self.head = nn.Conv2d(16, 12, 3, padding=1)

    def guess(self, rgb: Tensor) -> Tensor:
        at_56 = self.to_56(with_detail(rgb))
        at_14 = self.to_14(at_28 := self.to_28(at_56) + self.position)
        features = self.merge_28(self.merge_14(self.to_7(at_14), at_14), at_28)
        return nn.functional.pixel_shuffle(self.head(self.merge_56(features, at_56)), 2).float()

    def forward(self, bgr: Tensor) -> Tensor:
        guess = self.guess(bgr.permute(0, 3, 1, 2).flip(1) / 255)
        return bgr - guess.flip(1).permute(0, 2, 3, 1) * (TYPICAL_CHANGE * 255)


def train_denoiser(examples: Examples, output: Path) -> None:
    denoiser = Denoiser().to(memory_format=torch.channels_last)

    def error(_: Array, clean: Tensor, seen: Tensor) -> Tensor:
        return nn.functional.mse_loss(denoiser.guess(seen), (seen - clean) / TYPICAL_CHANGE)

    learn(examples, DENOISER_STEPS, MuonAdamW(denoiser.parameters(), 3e-3, 0.05), error)
    example = torch.zeros(1, 112, 112, 3)
    torch.onnx.export(denoiser.eval(), (example,), output, external_data=False, verbose=False)


def tune_recognizer(data: FaceData, examples: Examples, path: Path, output: Path) -> None:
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

    def distance(indices: Array, _: Tensor, seen: Tensor) -> Tensor:
        return 1 - torch.cosine_similarity(surrogate(seen), targets[indices]).mean()

    learn(examples, RECOGNIZER_STEPS, optimizer, distance)
    model = onnx.load(path)
    for stored in (each for each in model.graph.initializer if each.name in weights):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(stored.data_type)
        tuned = weights[stored.name].detach().numpy().astype(dtype)
        stored.CopyFrom(onnx.numpy_helper.from_array(tuned, stored.name))
    onnx.save(model, output)
    if path.with_suffix(".json").exists():
        shutil.copy(path.with_suffix(".json"), output.with_suffix(".json"))


def main(photos: Path, surrogate: Path, cache: Path, output: Path) -> None:
    data = FaceData([photos], BuiltinDetector(), cache)
    output.mkdir(parents=True)
    examples = protected_examples(data)
    train_denoiser(examples, output / "denoiser.onnx")
    tune_recognizer(data, examples, surrogate, output / "tuned.onnx")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
