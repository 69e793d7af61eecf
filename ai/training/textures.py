"""Noise textures and soft edges, for synthetic lesions and appearance augmentation."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.float32]


def mottle(shape: tuple[int, ...], rows: float, columns: float, rng: np.random.Generator) -> Pixels:
    """Draw smooth noise with an SD of about 1, whose blobs are `rows` tall and `columns` wide."""
    coarse = rng.standard_normal(
        (int(shape[0] / rows) + 2, int(shape[1] / columns) + 2), np.float32
    )
    fine = Image.fromarray(coarse).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(fine, np.float32) * np.float32(1.4)


def ramp(distance: NDArray[np.floating], width: float = 1) -> Pixels:
    """A soft edge: 0 at a negative signed distance and 1 at a positive one, rising over `width`."""
    return np.asarray(distance * (1 / width) + 0.5, np.float32).clip(0, 1)


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
