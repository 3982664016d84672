"""Compares a backend's networks with a reference, on a real face and on extreme frames."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from mirage_sdk.arrays import Array
from mirage_sdk.backends.contract import INPUT_NAMES, Backend, Network
from mirage_sdk.backends.model_folder import Precision
from mirage_sdk.detection.outputs import LOCATOR_SIZE, locator_placement
from mirage_sdk.errors import ModelError
from mirage_sdk.imaging.geometry import align, cut
from mirage_sdk.keys import pseudo_identity

# Eileen Collins, by NASA; public domain.
PORTRAIT = Path(__file__).parent.parent / "portrait.jpg"
_LANDMARKS = np.array(
    [[107.8, 100.9], [151.3, 103.6], [128.5, 126.5], [106.9, 142.6], [148.6, 145.4]]
)
_CANDIDATE = np.array([129.0, 120.0, 114.0, 0.05])

# The generator's are in grey levels. The detector's are in logits, cells and quarter crops.
TOLERANCES: dict[Precision, dict[Network, float]] = {
    "fp32": {"scanner": 1 / 255, "locator": 1 / 255, "generator": 1.0},
    "fp16": {"scanner": 0.1, "locator": 0.1, "generator": 2.0},
    "int8": {"scanner": 0.5, "locator": 1 / 255, "generator": 1.0},
}


def read_portrait() -> Array:
    """The sample portrait, as uint8 BGR."""
    return np.asarray(cv2.imdecode(np.fromfile(PORTRAIT, np.uint8), cv2.IMREAD_COLOR))


def probe_inputs(network: Network) -> list[Array]:
    """A batch for the network: the portrait as it is, mirrored, dim, and overexposed."""
    portrait = read_portrait()
    grey = cv2.cvtColor(portrait, cv2.COLOR_BGR2GRAY)
    if network == "generator":
        image = cut(portrait, align(_LANDMARKS))
    elif network == "locator":
        image = cut(grey, locator_placement(_CANDIDATE), (LOCATOR_SIZE, LOCATOR_SIZE))
    else:
        image = cv2.resize(grey, (96, 80), interpolation=cv2.INTER_AREA)
    batch = np.stack([image, image[:, ::-1], image // 4, cv2.convertScaleAbs(image, alpha=1.6)])
    if network != "generator":
        return [batch[:, None]]
    z = np.stack([pseudo_identity(f"probe {index}") for index in range(len(batch))])
    return [batch, z, np.array([1, 0.5, 1, 1.25], np.float32)]


def compare(
    backend: Backend, reference: Callable[..., Array], precision: Precision
) -> dict[Network, float]:
    """Each network's largest difference from `reference`. Raises if one is out of tolerance."""
    differences = {}
    for network in INPUT_NAMES:
        inputs = probe_inputs(network)
        # The first run of a shape is direct, and later ones replay a CUDA graph.
        results = np.stack([backend.run(network, *inputs) for _ in range(2)])
        difference = float(np.abs(results - reference(network, *inputs)).max())
        if not difference <= (tolerance := TOLERANCES[precision][network]):
            raise ModelError(
                f"The {precision} {network} on the {backend.name} backend differs from the "
                f"reference by {difference:.3g} (at most {tolerance:.3g} is allowed), so it is not "
                'used. Protector("cpu") with the shipped model is unaffected.'
            )
        differences[network] = difference
    return differences
