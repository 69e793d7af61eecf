"""Carry each surface across the stretches where the network is unsure of it."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded

from ai.anatomy import ILM, ISM_ISE

# Chosen on validation eyes. A surface is smoothed over about 5.6 columns for each row of doubt.
_STIFFNESS = 1000.0
_LEAST_DOUBT = 0.3
# The ILM and the outer surfaces must keep their peaks: traction, drusen, the foveal bulge.
_MOST_DOUBT = np.array([0.6, 4, 4, 4, 4, 0.5, 0.5, 0.8])[:, None]


def smooth(surfaces: NDArray[np.float32], doubt: NDArray[np.float32]) -> NDArray[np.float32]:
    """A weighted smoothing spline for each surface. It resists bending, so a tilt costs nothing."""
    bends = np.ones(max(0, surfaces.shape[1] - 2))
    if not len(bends):
        return surfaces
    # The diagonal and the two below it of D'D, where D takes second differences.
    penalty = np.stack([np.convolve(bends, k) for k in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])])
    smoothed = np.empty_like(surfaces)
    for k, weight in enumerate(doubt.clip(_LEAST_DOUBT, _MOST_DOUBT) ** -4):
        bands = _STIFFNESS * penalty
        bands[0] += weight
        smoothed[k] = solveh_banded(bands, weight * surfaces[k], lower=True)
    smoothed[ILM + 1 : ISM_ISE] = smoothed[ILM + 1 : ISM_ISE].clip(None, smoothed[ISM_ISE])
    return np.maximum.accumulate(smoothed)
