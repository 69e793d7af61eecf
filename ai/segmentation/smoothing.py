"""Smooth each surface along the B-scan, most strongly where the network is unsure of it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from ai.core.anatomy import ILM, ISM_ISE

# Chosen on validation eyes. A surface is smoothed over about 5.6 columns for each row of doubt.
_STIFFNESS = 1000.0
_MIN_DOUBT = 0.3
# Low for the ILM and outer surfaces, to keep their peaks: traction, drusen, the foveal bulge.
_MAX_DOUBT = np.array([0.6, 4, 4, 4, 4, 0.5, 0.5, 0.8])[:, None]


def smooth(surfaces: NDArray[np.float32], doubt: NDArray[np.float32]) -> NDArray[np.float32]:
    """Fit a spline to each surface, weighted by its certainty, and keep the surfaces in order."""
    weights = doubt.clip(_MIN_DOUBT, _MAX_DOUBT) ** -4
    smoothed = np.stack([spline(*each, _STIFFNESS) for each in zip(surfaces, weights, strict=True)])
    smoothed[ILM + 1 : ISM_ISE] = smoothed[ILM + 1 : ISM_ISE].clip(None, smoothed[ISM_ISE])
    return np.maximum.accumulate(smoothed)


def spline(rows: NDArray[Any], weight: NDArray[Any], stiffness: float) -> NDArray[np.float32]:
    """Fit a weighted smoothing spline to `rows`. It penalizes curvature, so a tilt is kept."""
    bends = np.full(max(0, len(rows) - 2), stiffness, float)
    if not len(bends):
        return rows
    # The diagonal and the two below it of D'D, where D takes second differences.
    bands = np.stack([np.convolve(bends, k) for k in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])])
    bands[0] += weight
    return np.asarray(solveh_banded(bands, weight * rows, lower=True), np.float32)
