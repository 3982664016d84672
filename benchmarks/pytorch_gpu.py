"""The networks' FP16 latency in PyTorch, for a GPU machine without TensorRT."""

from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from mirage_export.graphs import Deployed
from mirage_export.onnx_folder import load_networks
from mirage_sdk.backends.model_folder import SHIPPED
from mirage_sdk.backends.tensorrt.builder import profile

GUIDE = Path(__file__).parent.parent / "checkpoints/guide.pt"


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs a GPU and a CUDA build of PyTorch.")
    print(torch.cuda.get_device_name())
    for name, network in load_networks(SHIPPED, SHIPPED, [GUIDE])[0].items():
        pixels, *others = profile(name)[1]
        inputs = [torch.randint(256, pixels, dtype=torch.uint8), *map(torch.ones, others)]
        scope = {"run": Deployed(network, "fp16").cuda(), "inputs": [x.cuda() for x in inputs]}
        seconds = Timer("run(*inputs)", globals=scope).blocked_autorange(min_run_time=2).median
        print(f"{name} {pixels}: {seconds * 1000:.2f} ms")


if __name__ == "__main__":
    main()
