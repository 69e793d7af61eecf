"""Choose the focus: the part of the region where the groups differ, which the classifier uses."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ai.fshape.region import HOLE_MM

_MIN_SHARE = 0.9
_STEP_MM = 0.2
_HOLE_FACTORS = (1, 1.5, 2, 2.5)


@dataclass(frozen=True)
class Focus:
    """The area between two rectangles centered on the fovea. Each is a (width, height)."""

    outer_mm: tuple[float, float]
    hole_mm: tuple[float, float]

    def contains(self, points: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Whether each (x, y) point lies in the focus."""
        x, y = 2 * np.abs(points).T
        (width, height), (hole_width, hole_height) = self.outer_mm, self.hole_mm
        inside = (x <= width + 1e-6) & (y <= height + 1e-6)
        return np.asarray(inside & ~((x < hole_width) & (y < hole_height)))


def choose_focus(
    points: NDArray[np.float64], maps: NDArray[np.float64], has_ms: NDArray[np.bool_]
) -> Focus:
    """Choose the smallest focus with 90% of the squared difference between the groups' means."""
    squares = np.square(maps[has_ms].mean(0) - maps[~has_ms].mean(0))
    widths, heights = (
        np.arange(side, 0, -_STEP_MM).round(2).tolist() for side in np.ptp(points, 0)
    )
    holes = [
        (0.0, 0.0),
        *((round(HOLE_MM[0] * k, 2), round(HOLE_MM[1] * k, 2)) for k in _HOLE_FACTORS),
    ]
    masks = {
        focus: focus.contains(points)
        for width, height, hole in product(widths, heights, holes)
        for focus in [Focus((width, height), hole)]
    }
    needed = _MIN_SHARE * squares.sum()
    candidates = (f for f, mask in masks.items() if mask.any() and squares @ mask >= needed)
    return min(candidates, key=lambda focus: int(masks[focus].sum()))
