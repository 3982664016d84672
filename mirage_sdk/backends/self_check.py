"""Compares a backend's networks with a reference, on a real face and on extreme frames."""

from collections.abc import Callable, Iterable
from dataclasses import astuple
from pathlib import Path

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import AIM_SIZE, INPUT_NAMES, Backend, Controls, Network
from mirage_sdk.backends.model_folder import Precision
from mirage_sdk.detection.outputs import LOCATOR_SIZE, locator_placement
from mirage_sdk.errors import ModelError
from mirage_sdk.imaging.geometry import CROP_SIZE, align, cut
from mirage_sdk.keys import pseudo_identity

# Eileen Collins, by NASA; public domain.
PORTRAIT = Path(__file__).parent.parent / "portrait.jpg"
_LANDMARKS = np.array(
    [[107.8, 100.9], [151.3, 103.6], [128.5, 126.5], [106.9, 142.6], [148.6, 145.4]]
)
_CANDIDATE = np.array([129.0, 120.0, 114.0, 0.05])

# The generator's are in grey levels, and the detector's in logits, cells and quarter crops. The
# guided model's are the length of the error over the length of the output, in each of its parts.
_DETECTOR: dict[Network, float] = {"scanner": 1 / 255, "locator": 1 / 255}
_GUIDED: dict[Network, float] = {"field_generator": 0.01, "guide": 0.01, "step": 0.02}
TOLERANCES: dict[Precision, dict[Network, float]] = {
    "fp32": {**_DETECTOR, "generator": 1.0, **_GUIDED},
    "fp16": {
        "scanner": 0.1,
        "locator": 0.1,
        "generator": 2.0,
        "field_generator": 0.05,
        "guide": 0.05,
        "step": 0.2,
    },
    "int8": {**_DETECTOR, "scanner": 0.5, "generator": 1.0, **_GUIDED},
}


def read_portrait() -> Array:
    """The sample portrait, as uint8 BGR."""
    return np.asarray(cv2.imdecode(np.fromfile(PORTRAIT, np.uint8), cv2.IMREAD_COLOR))


def portrait_crop() -> Array:
    """The sample portrait's aligned face, as 112x112x3 uint8 BGR."""
    return cut(read_portrait(), align(_LANDMARKS))


def probe_inputs(network: Network) -> list[Array]:
    """A batch for the network: the portrait as it is, mirrored, dim, and overexposed."""
    portrait = read_portrait()
    grey = cv2.cvtColor(portrait, cv2.COLOR_BGR2GRAY)
    if network == "scanner":
        image = cv2.resize(grey, (96, 80), interpolation=cv2.INTER_AREA)
    elif network == "locator":
        image = cut(grey, locator_placement(_CANDIDATE), (LOCATOR_SIZE, LOCATOR_SIZE))
    else:
        image = portrait_crop()
    batch = np.stack([image, image[:, ::-1], image // 4, cv2.convertScaleAbs(image, alpha=1.6)])
    if image.ndim == 2:
        return [batch[:, None]]
    z = np.stack([pseudo_identity(f"probe {index}") for index in range(len(batch))])
    coarse = np.random.RandomState(0).standard_normal((len(batch), 6, 14, 14)).astype(np.float32)
    zooms = (1.0, -1.0, 0.98, -1.02)
    inputs = {
        "bgr": batch,
        "z": z,
        "strength": np.array([1, 0.5, 1, 1.25], np.float32),
        "state": coarse.repeat(8, axis=2).repeat(8, axis=3) / 2,
        "aim": np.tile(z, AIM_SIZE // z.shape[1]) / 16,
        "controls": np.array(
            [astuple(Controls(1, 0.5, 0.4, zoom, 0.3, -0.6, 0.6)) for zoom in zooms], np.float32
        ),
    }
    return [inputs[name] for name in INPUT_NAMES[network]]


def difference(network: Network, result: Array, expected: Array) -> float:
    """How far a network's output is from the expected one, in the units of TOLERANCES."""
    if network not in _GUIDED:
        return float(np.abs(result - expected).max())
    error, expected = (each.reshape(len(each), -1) for each in (result - expected, expected))
    starts = range(0, expected.shape[1], 3 * CROP_SIZE**2)
    errors, sizes = (np.add.reduceat(each**2, starts, axis=1) for each in (error, expected))
    return float(np.sqrt(errors / (sizes + 1e-12)).max())


def compare(
    backend: Backend,
    reference: Callable[..., Array],
    precision: Precision,
    networks: Iterable[Network] | None = None,
) -> dict[Network, float]:
    """Each network's largest difference from `reference`. Raises if one is out of tolerance."""
    differences = {}
    for network in backend.networks if networks is None else networks:
        inputs = probe_inputs(network)
        expected = reference(network, *inputs)
        # The first run of a shape is direct, and later ones replay a CUDA graph.
        largest = max(
            difference(network, backend.run(network, *inputs), expected) for _ in range(2)
        )
        if not largest <= (tolerance := TOLERANCES[precision][network]):
            raise ModelError(
                f"The {precision} {network} on the {backend.name} backend differs from the "
                f"reference by {largest:.3g} (at most {tolerance:.3g} is allowed), so it is not "
                'used. Protector("cpu") with the shipped model is unaffected.'
            )
        differences[network] = largest
    return differences
