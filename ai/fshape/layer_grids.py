"""An eye's layer thicknesses on a regular grid about the fovea, which reaches beyond the region."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch.nn.functional import grid_sample

from ai.core.anatomy import Layer

Array = NDArray[np.float64]

STEP_MM = 0.075
MARGIN_MM = 0.75  # beyond the region: how far a vertex on its edge can follow the tissue outward
# The layers whose thickness marks position; those in one tuple are summed. The border of OPL and
# ONL moves with the beam's angle to Henle's fibers, and the outer layers are flat but for drusen.
GUIDE_LAYERS = ((Layer.RNFL,), (Layer.GCIPL,), (Layer.INL,), (Layer.OPL, Layer.ONL))


def lattice(half_sides_mm: Array, step_mm: float) -> Array:
    """The (x, y) nodes, of shape (rows, columns, 2), that span a rectangle about the fovea."""
    counts = [math.ceil(half / step_mm - 1e-6) for half in half_sides_mm]
    return np.stack(np.meshgrid(*(step_mm * np.arange(-n, n + 1) for n in counts)), -1)


class LayerGrids:
    """Interpolates an F-shape's `grids`: the signal, then each of GUIDE_LAYERS.

    A place that was not scanned or is unreadable takes the nearest known thickness.
    """

    def __init__(self, grids: Array | None) -> None:
        if grids is None:
            raise ValueError("Registration by layers needs an F-shape that has layer grids.")
        unknown = np.asarray(np.isnan(grids).any(0))
        rows, columns = ndimage.distance_transform_edt(unknown, return_indices=True)[1]
        values, known = grids[:, rows, columns], np.where(unknown, 0.0, 1.0)[None]
        guides = ndimage.gaussian_filter(values[1:], (0, 1, 1), mode="nearest")
        self._values, self._guides = (np.concatenate([each, known]) for each in (values, guides))
        self._half_sides_mm = (np.array(unknown.shape[::-1]) - 1) / 2 * STEP_MM

    def nodes(self) -> Array:
        return lattice(self._half_sides_mm, STEP_MM)

    def signal(self, points: Array) -> Array:
        return np.asarray(self._sample(self._values[:1], points)[0])

    def values(self, points: Array) -> tuple[Array, Array]:
        """Return every grid's thickness in µm at (x, y) points, and how far each point is known.

        That is 1 where the thickness was measured, and falls to 0 where it was not.
        """
        sampled = self._sample(self._values, points)
        return sampled[:-1], sampled[-1]

    def guides(self, points: Array) -> tuple[Array, Array]:
        """As `values`, but of the guide layers alone, smoothed over one step of the grid."""
        sampled = self._sample(self._guides, points)
        return sampled[:-1], sampled[-1]

    def _sample(self, grids: Array, points: Array) -> Array:
        """Interpolate all the grids in one pass, which SciPy cannot."""
        places = torch.from_numpy(points.reshape(1, 1, -1, 2) / self._half_sides_mm)
        found = grid_sample(torch.from_numpy(grids)[None], places, "bilinear", "border", True)
        return found.numpy().reshape(-1, *points.shape[:-1])
