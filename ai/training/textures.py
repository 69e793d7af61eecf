"""Random fields for synthetic lesions and for other devices' noise."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.float32]


def mottle(shape: tuple[int, ...], rows: float, columns: float, rng: np.random.Generator) -> Pixels:
    """Smooth noise with an SD of about 1, whose blobs are so many rows and columns across."""
    coarse = rng.standard_normal(
        (int(shape[0] / rows) + 2, int(shape[1] / columns) + 2), np.float32
    )
    fine = Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(fine, np.float32) * np.float32(1.4)


def ramp(distance: NDArray[np.floating], width: float = 1) -> Pixels:
    """0 well before an edge and 1 well past it, rising over `width`."""
    return np.asarray(distance * (1 / width) + 0.5, np.float32).clip(0, 1)


def log_uniform(least: float, most: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))
