"""A random tree of retinal vessels for the phantom: two arcades, and their branches."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

_STEP_MM = 0.02
_AVASCULAR_MM = 0.5  # no vessel comes nearer the fovea
_BRANCHES = 9  # on each arcade
_ARCADE_MM, _BRANCH_MM = 0.055, 0.035  # radii


def draw_vessels(x: NDArray[np.float64], y: NDArray[np.float64], seed: int) -> NDArray[np.float64]:
    """At each point in mm from the fovea, give the vessels and their wider bulge, from 0 to 1."""
    rng, arcades, branches = np.random.default_rng(seed), [], []
    for side in (1, -1):
        along = np.arange(4.0, -4.0, -_STEP_MM)
        height = rng.uniform(2.2, 3.0) * np.sqrt(1 - (along / 4.3) ** 2)
        height += 0.2 * np.sin(along * rng.uniform(1, 2.5) + rng.uniform(0, 2 * np.pi))
        arcades.append(arcade := along + 1j * side * height)
        for start in rng.choice(arcade[40:-40], _BRANCHES):
            branches.append(_branch(start, -side * np.pi / 2 + rng.normal(0, 0.35), rng))
            branches.append(_branch(start, side * np.pi / 2 + rng.normal(0, 0.5), rng))
    points, blood = np.stack([x, y], -1), np.zeros((2, *x.shape))
    for paths, radius_mm in ((arcades, _ARCADE_MM), (branches, _BRANCH_MM)):
        path = np.concatenate(paths)
        tree = KDTree(np.stack([path.real, path.imag], -1))
        distance = tree.query(points, distance_upper_bound=6 * radius_mm)[0]
        blood = np.maximum(blood, np.exp(-((np.stack([distance, distance / 2]) / radius_mm) ** 2)))
    return blood


def _branch(start: complex, heading: float, rng: np.random.Generator) -> NDArray[np.complex128]:
    """A gently winding path, as x + iy, that ends at the avascular zone if it gets there."""
    steps = round(rng.uniform(1.5, 2.6) / _STEP_MM)
    path = start + np.cumsum(
        _STEP_MM * np.exp(1j * (heading + rng.normal(0, 0.04, steps).cumsum()))
    )
    return np.asarray(path[np.minimum.accumulate(abs(path)) > _AVASCULAR_MM])
