"""How much a protected crop differs from its original. Needs no torch."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from mirage_sdk.arrays import Array


def psnr(original: Array, protected: Array) -> float:
    """In dB, for uint8 pictures. It is infinite if they are the same."""
    error = np.mean((protected.astype(float) - original) ** 2)
    return float(10 * np.log10(255**2 / error)) if error else np.inf


def ssim(original: Array, protected: Array) -> float:
    """The mean over channels of SSIM with 11 Gaussian taps, for uint8 pictures."""

    def local_mean(image: Array) -> Array:
        return cv2.GaussianBlur(image, (11, 11), 1.5)[5:-5, 5:-5]

    return float(ssim_map(original / 255, protected / 255, local_mean).mean())


def shared_pattern(changes: Array) -> float:
    """The energy of the mean change over the mean energy of the changes."""
    energy = np.square(changes, dtype=np.float32).mean()
    return float(np.square(changes.mean(axis=0)).mean() / energy) if energy else 0.0


def ssim_map(first: Any, second: Any, local_mean: Callable[[Any], Any]) -> Any:
    """SSIM (Wang et al. 2004) at each position of two arrays or tensors in 0..1."""
    mean_1, mean_2 = local_mean(first), local_mean(second)
    squared_means = mean_1**2 + mean_2**2
    variances = local_mean(first**2 + second**2) - squared_means
    covariance = local_mean(first * second) - mean_1 * mean_2
    luminance = (2 * mean_1 * mean_2 + 0.01**2) / (squared_means + 0.01**2)
    return luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)
