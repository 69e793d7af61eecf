"""Look up a scan's vessel maps in mm about its grid centre, whatever its raster."""

import math
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from ai.comparison.registration import Points, turned

Cells = NDArray[np.float32]
_ROW_MM = 0.025  # rows are interpolated to about this distance


class VesselMap(IntEnum):
    """The maps of a vessel pattern. Disease seldom changes them all."""

    BULGE = 0  # a retinal vessel thickens the inner layers
    SHADOW = 1  # it is bright in the GCIPL, and shades the photoreceptors and the RPE
    SHALLOW_CHOROID = 2  # a choroidal vessel is dark
    DEEP_CHOROID = 3


# Each map's share of the correlation. Shadows are the narrowest, so sparse B-scans miss them most.
_WEIGHTS = np.array([0.34, 0.2, 0.23, 0.23], np.float32)


class VesselImage:
    """A pattern's maps, with x nasal and y superior, scaled so that their variances sum to 1."""

    def __init__(
        self,
        maps: Cells,
        cell_mm: tuple[float, float],
        center_cell: tuple[float, float],
        angle_deg: float,
    ) -> None:
        self._cell_mm, self._center, self._angle_deg = cell_mm, center_cell, angle_deg
        self._per_gap = math.ceil(cell_mm[0] / _ROW_MM)
        shares = np.arange(self._per_gap, dtype=np.float32)[:, None] / self._per_gap
        filled = maps[:, :-1, None] * (1 - shares) + maps[:, 1:, None] * shares
        filled = filled.reshape(len(maps), -1, maps.shape[2])
        known, filled = np.isfinite(filled[:1]), np.nan_to_num(filled)
        variance = (filled**2).sum((1, 2)) / max(1, int(known.sum()))
        filled *= np.sqrt(_WEIGHTS / (variance + 1e-6))[:, None, None]
        self._pixels = np.pad(np.concatenate([filled, known]), ((0, 0), (1, 1), (1, 1)))

    def cells(self, points: Points) -> Points:
        """Convert points to rows and columns of the maps."""
        along, across = turned(points, -self._angle_deg)
        (row, column), (row_mm, column_mm) = self._center, self._cell_mm
        return np.stack([row + across / row_mm, column + along / column_mm])

    def at(self, points: Points) -> NDArray[np.float32]:
        """Each map's value at each point, and then a mask. All are 0 where nothing was read."""
        (row, column), (count, height, width) = self.cells(points), self._pixels.shape
        rows = (row * self._per_gap + 1.5).clip(0, height - 1).astype(np.intp)
        columns = (column + 1.5).clip(0, width - 1).astype(np.intp)
        return np.asarray(self._pixels.reshape(count, -1).take(rows * width + columns, 1))
