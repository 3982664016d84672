"""Builds one ONNX graph into a TensorRT engine, by one path for TensorRT 10.3 to 11."""

import dataclasses
import functools
from typing import Any

from mirage_sdk.backends.contract import AIM_SIZE, INPUT_NAMES, MAX_SCAN_SIDE, Controls, Network
from mirage_sdk.detection.outputs import LOCATOR_SIZE, SCANNER_MULTIPLE
from mirage_sdk.errors import BackendError
from mirage_sdk.imaging.geometry import CROP_SIZE
from mirage_sdk.keys import IDENTITY_SIZE

BATCH_LIMITS: dict[Network, int] = dict.fromkeys(INPUT_NAMES, 16) | {"scanner": 1, "locator": 64}
_WORKSPACE_BYTES = 1 << 29  # leaves room on a 4 GB Jetson
Shape = tuple[int, ...]
_FACE_INPUTS: dict[str, Shape] = {
    "bgr": (CROP_SIZE, CROP_SIZE, 3),
    "z": (IDENTITY_SIZE,),
    "strength": (),
    "state": (6, CROP_SIZE, CROP_SIZE),
    "aim": (AIM_SIZE,),
    "controls": (len(dataclasses.fields(Controls)),),
}


def profile(network: Network) -> list[list[Shape]]:
    """The smallest, usual (1080p, one face) and largest shapes of the network's inputs."""
    if network == "scanner":
        sizes = (SCANNER_MULTIPLE, SCANNER_MULTIPLE), (416, 720), (MAX_SCAN_SIDE, MAX_SCAN_SIDE)
        return [[(1, 1, *size)] for size in sizes]
    if network == "locator":
        return [[(n, 1, LOCATOR_SIZE, LOCATOR_SIZE)] for n in (1, 4, BATCH_LIMITS[network])]
    return [
        [(n, *_FACE_INPUTS[name]) for name in INPUT_NAMES[network]]
        for n in (1, 1, BATCH_LIMITS[network])
    ]


@functools.cache
def logger(tensorrt: Any) -> Any:
    """TensorRT keeps using the first logger that it is given, so that one must stay alive."""
    return tensorrt.Logger(tensorrt.Logger.WARNING)


def build_plan(
    tensorrt: Any, network: Network, graph: bytes, timings: bytes
) -> tuple[bytes, bytes]:
    """The serialised engine and the updated timing cache. Precision follows the graph's types."""
    builder = tensorrt.Builder(logger(tensorrt))
    # The flag's number differs between versions.
    definition = builder.create_network(
        1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = tensorrt.OnnxParser(definition, logger(tensorrt))
    if not parser.parse(graph):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT {tensorrt.__version__} cannot read the {network}: {reasons}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    shapes = builder.create_optimization_profile()
    for name, *bounds in zip(INPUT_NAMES[network], *profile(network), strict=True):
        shapes.set_shape(name, *bounds)
    config.add_optimization_profile(shapes)
    cache = config.create_timing_cache(timings)
    if cache is None or not config.set_timing_cache(cache, False):  # damaged, or another GPU's
        cache = config.create_timing_cache(b"")
        config.set_timing_cache(cache, False)
    plan = builder.build_serialized_network(definition, config)
    if plan is None:
        raise BackendError(
            f"TensorRT {tensorrt.__version__} could not build the {network}; its log says why. "
            "If memory ran out, close other programs that use the GPU."
        )
    updated = None if cache is None else cache.serialize()
    return bytes(plan), b"" if updated is None else bytes(updated)
