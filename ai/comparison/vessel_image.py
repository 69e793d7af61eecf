"""Draw a scan's vessels as an image of even contrast, in mm about its grid centre."""

import numpy as np
import scipy  # its submodules load on first use
from numpy.typing import NDArray

from ai.comparison.registration import Points, turned
from ai.comparison.vessel_tracing import Cells, trace

_BLUR_MM = 0.03  # tolerates a vessel's bends, and a small difference in magnification
_BACKGROUND_MM, _CONTRAST_MM = 0.3, 1.0  # the sides of squares


class VesselImage:
    """The traced vessels of a map of shadows, with x nasal and y superior.

    The image has a local mean of 0 and a variance of 1, and is 0 where nothing was read.
    """

    def __init__(
        self,
        shadows: Cells,
        cell_mm: tuple[float, float],
        center_cell: tuple[float, float],
        angle_deg: float,
    ) -> None:
        self._cell_mm, self._center, self._angle_deg = cell_mm, center_cell, angle_deg
        drawn, self._per_gap = trace(np.nan_to_num(shadows), cell_mm)
        known = np.isfinite(shadows[1:] + shadows[:-1]).repeat(self._per_gap, 0)
        self._pixels = _even(drawn, known, np.divide(cell_mm, (self._per_gap, 1)))

    def cells(self, points: Points) -> Points:
        """Convert points to rows and columns of the map of shadows."""
        along, across = turned(points, -self._angle_deg)
        (row, column), (row_mm, column_mm) = self._center, self._cell_mm
        return np.stack([row + across / row_mm, column + along / column_mm])

    def at(self, points: Points) -> NDArray[np.float32]:
        """The image's value at each point."""
        row, column = self.cells(points)
        padded = np.pad(self._pixels, 1)
        rows = (row * self._per_gap + 1).clip(0, len(padded) - 1).astype(np.intp)
        columns = (column + 1.5).clip(0, padded.shape[1] - 1).astype(np.intp)
        return np.asarray(padded[rows, columns])

    def at_upside_down(self, points: Points) -> NDArray[np.float32]:
        """The value at each point, with superior and inferior swapped."""
        return self.at(np.stack([points[0], -points[1]]))


def _even(drawn: Cells, known: NDArray[np.bool_], pixel_mm: NDArray[np.float64]) -> Cells:
    def local_mean(values: Cells, side_mm: float) -> Cells:
        size = (side_mm / pixel_mm / 2).round().astype(int) * 2 + 1
        total, weight = (
            scipy.ndimage.uniform_filter(each, size, mode="constant")
            for each in (values * known, known.astype(np.float32))
        )
        return np.asarray(total / weight.clip(1e-3))

    if not drawn[known].any():
        return np.zeros_like(drawn)
    detail = scipy.ndimage.gaussian_filter(drawn, _BLUR_MM / pixel_mm)
    detail = (detail - local_mean(detail, _BACKGROUND_MM)) * known
    detail /= np.sqrt(local_mean(detail**2, _CONTRAST_MM) + 0.5 * (detail[known] ** 2).mean())
    return np.asarray(detail / detail[known].std())
