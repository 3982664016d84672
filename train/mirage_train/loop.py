"""The training loop: schedule, checkpoints, resuming and logging. Schedules count images."""

import ctypes
import gc
import json
import os
import platform
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from mirage_sdk.errors import InputError
from mirage_train.checkpoint import Checkpoint
from mirage_train.tasks.base import Task
from mirage_train.weights import restore

_WARM_UP_STEPS = 100


@dataclass(frozen=True)
class Run:
    """Where a run lives and how long it lasts."""

    folder: Path
    images: int
    minutes: float | None = None  # for this call; the next one resumes
    save_every: float = 120  # seconds
    seed: int = 0
    learning_rate: float = 1.0  # relative to the task's own

    @property
    def checkpoint_path(self) -> Path:
        """The file that the run resumes from."""
        return self.folder / "checkpoint.pt"


def learning_rate_factor(
    images_seen: int, images: int, batch_size: int, decay_share: float
) -> float:
    """Warm up, hold, then fall to zero. The hold lets a run be lengthened before it falls."""
    warm_up = (images_seen / batch_size + 1) / _WARM_UP_STEPS
    return min(warm_up, 1, (1 - images_seen / images) / decay_share)


@contextmanager
def processes(device_name: str | None) -> Iterator[torch.device]:
    """Join the other processes of a `torchrun`, if any, and yield this one's device."""
    device = torch.device(device_name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise InputError("PyTorch sees no CUDA device. Use --device cpu, or a CUDA build.")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        # The others wait while the first process aligns a whole data set.
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        yield device
    finally:
        if distributed.is_initialized():
            # A forgotten DistributedDataParallel would keep the group's threads alive, and they
            # can abort the process as it exits.
            gc.collect()
            distributed.destroy_process_group()


@contextmanager
def one_process_first() -> Iterator[None]:
    """On each machine, run the block in one process before the others enter it."""
    follower = os.environ.get("LOCAL_RANK", "0") != "0"
    if distributed.is_initialized() and follower:
        distributed.barrier()
    yield
    if distributed.is_initialized() and not follower:
        distributed.barrier()


def train(task: Task, run: Run, provenance: dict[str, Any]) -> Checkpoint:
    """Train until the run's images or minutes are spent, resuming if it has a checkpoint."""
    _keep_freed_memory()
    torch.set_flush_denormal(True)  # tiny gradients are very slow on a CPU
    together = distributed.is_initialized()
    rank, world = (distributed.get_rank(), distributed.get_world_size()) if together else (0, 1)
    seen, earlier = _resume(task, run, provenance)
    losses_of: torch.nn.Module = task
    if together:  # which also gives every process the first one's weights
        losses_of = DistributedDataParallel(
            task, broadcast_buffers=False, find_unused_parameters=True
        )
    started = saved = time.monotonic()
    history: dict[str, list[Tensor]] = defaultdict(list)

    def snapshot() -> Checkpoint:
        optimizers = [optimizer.state_dict() for optimizer in task.optimizers]
        origin = provenance | {"images_seen": earlier + seen}
        return Checkpoint(origin, task.state_dict(), seen, optimizers, task.network_shape())

    with tqdm(total=run.images, initial=seen, unit="image", disable=True if rank else None) as bar:
        finished = seen >= run.images
        while not finished:
            batch_size = task.images_in_step(earlier + seen) * world
            factor = run.learning_rate * learning_rate_factor(
                seen, run.images, batch_size, task.decay_share
            )
            for optimizer in task.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = optimizer.defaults["lr"] * factor
            # Seeding by position makes a resumed run draw what an unbroken one would.
            random = np.random.default_rng([run.seed, rank, earlier + seen])
            loss, figures = losses_of(earlier + seen, random)
            task.descend(loss)
            for name, value in figures.items():
                history[name].append(value.detach())
            seen += batch_size
            bar.update(batch_size)

            now = time.monotonic()
            out_of_time = run.minutes is not None and now - started >= run.minutes * 60
            finished = _from_first_process(out_of_time) or seen >= run.images
            if finished or _from_first_process(now - saved >= run.save_every):
                if rank == 0:
                    bar.set_postfix(_record(task, run, snapshot(), history))
                history.clear()
                saved = time.monotonic()
    if together:
        distributed.barrier()
    if rank == 0 and seen >= run.images:
        snapshot().compact().save(run.folder / "compact.pt")
    return snapshot()


def _resume(task: Task, run: Run, provenance: dict[str, Any]) -> tuple[int, int]:
    """Load the run's checkpoint, if any. Returns the images seen in this run and before it."""
    found = Checkpoint.load(run.checkpoint_path) if run.checkpoint_path.exists() else None
    checkpoint = _from_first_process(found)  # other machines need not share its disk
    if checkpoint is None:
        return 0, provenance.get("images_seen", 0)
    for setting in ("preset", "surrogates"):
        if checkpoint.provenance.get(setting) != provenance.get(setting):
            raise InputError(
                f"{run.folder} holds a run with {setting} {checkpoint.provenance.get(setting)}. "
                "Repeat that to resume it, or choose another output folder."
            )
    if checkpoint.shape != task.network_shape():
        raise InputError(
            f"{run.folder} holds another form of network than this preset now trains. Export it "
            "as it is, or pass it as --init with another output folder."
        )
    restore(task, checkpoint.state)
    if "started_from" in checkpoint.provenance:  # whether or not --init was repeated
        provenance["started_from"] = checkpoint.provenance["started_from"]
    for optimizer, stored in zip(task.optimizers, checkpoint.optimizers, strict=False):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["state"]})
    return checkpoint.images_seen, checkpoint.provenance["images_seen"] - checkpoint.images_seen


def _from_first_process(value: Any) -> Any:
    values = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(values)
    return values[0]


def _record(
    task: Task, run: Run, checkpoint: Checkpoint, history: dict[str, list[Tensor]]
) -> dict[str, float]:
    """Write the checkpoint, a sheet and a line of the log, and return the logged figures."""
    checkpoint.save(run.checkpoint_path)
    figures = {name: torch.stack(values).mean().item() for name, values in history.items()}
    task.eval()
    with torch.no_grad():
        figures |= task.figures()
        sheet = cv2.imencode(".png", task.sheet())[1]
    task.train()
    (run.folder / f"sheet_{checkpoint.images_seen:09}.png").write_bytes(sheet.tobytes())
    figures = {name: round(value, 4) for name, value in figures.items()}
    with (run.folder / "log.jsonl").open("a") as log:
        print(json.dumps({"images": checkpoint.images_seen, **figures}), file=log)
    return figures


def _keep_freed_memory() -> None:
    """Stop glibc from handing each activation back to the kernel, which slows CPU training."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)
        ctypes.CDLL(None).mallopt(arena_max, 1)  # other threads' arenas ignore the first two
