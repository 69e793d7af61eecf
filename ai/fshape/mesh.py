"""The region of interest, its triangles, and an eye's F-shape on them."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from ai.measure.maps import FovealFrame, Map, smooth

WIDEST_MM = 4.8
_HOLE_MM = (0.8, 0.6)  # the paper's, around the fovea
_FINEST_STEP_MM = 0.125
_MOST_CELLS = 300
_LEAST_READABLE = 0.9


@dataclass(frozen=True)
class FShape:
    """A surface with a signal on it. Leading axes, if any, count eyes."""

    vertices: Tensor  # (..., n, 3) in mm: nasal, superior, and the ILM's height
    signal: Tensor  # (..., n) in µm: GCIPL thickness
    triangles: Tensor  # (t, 3)


@dataclass(frozen=True)
class EyeMaps:
    """All that the classifier needs of an eye."""

    frame: FovealFrame
    height_um: Map  # of the ILM above Bruch's membrane, which removes the scan's tilt
    gcipl_um: Map


class Region(BaseModel, frozen=True):
    """A rectangle about the fovea, with a rectangular hole."""

    width_mm: float
    height_mm: float
    symmetric: bool  # average top and bottom, for scans that do not say which is which

    @property
    def step_mm(self) -> float:
        return max(_FINEST_STEP_MM, float(np.sqrt(self.width_mm * self.height_mm / _MOST_CELLS)))

    def mesh(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Points (n, 2) and triangles (t, 3): grid cells, each cut along a diagonal."""
        x, y = np.meshgrid(
            *(
                np.linspace(-side / 2, side / 2, max(2, round(side / self.step_mm) + 1))
                for side in (self.width_mm, self.height_mm)
            )
        )
        points = np.stack([x.ravel(), y.ravel()], 1)
        index = np.arange(x.size).reshape(x.shape)
        cells = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]], -1)
        cells = cells.reshape(-1, 4)
        cells = cells[(np.abs(points[cells].mean(1)) > np.divide(_HOLE_MM, 2)).any(1)]
        used, triangles = np.unique(cells[:, [0, 1, 2, 1, 3, 2]], return_inverse=True)
        return points[used], triangles.reshape(-1, 3)

    def is_covered_by(self, eye: EyeMaps) -> bool:
        x, y = self.mesh()[0].T
        scanned = eye.frame.sample(np.ones_like(eye.gcipl_um), x, y)
        readable = np.isfinite(eye.frame.sample(eye.gcipl_um, x, y)).mean()
        filled = np.isfinite(self._sample(eye, eye.gcipl_um)).all()
        return bool(np.isfinite(scanned).all() and readable >= _LEAST_READABLE and filled)

    def fshape(self, eye: EyeMaps) -> FShape:
        points, triangles = self.mesh()
        vertices = np.column_stack([points, self._sample(eye, eye.height_um) / 1000])
        return FShape(
            *map(torch.from_numpy, (vertices, self._sample(eye, eye.gcipl_um), triangles))
        )

    def _sample(self, eye: EyeMaps, values: Map) -> NDArray[np.float64]:
        x, y = self.mesh()[0].T
        cell_means = smooth(values, eye.frame.raster, self.step_mm / 2)
        sides = (y, -y) if self.symmetric else (y,)
        return np.asarray(np.mean([eye.frame.sample(cell_means, x, side) for side in sides], 0))


def common_region(eyes: list[EyeMaps], *, symmetric: bool) -> Region:
    """The largest rectangle that nine eyes in ten reach, in steps of 0.1 mm."""
    reach = np.arange(1, round(WIDEST_MM * 10) + 1) / 20

    def side(eye: EyeMaps, axis: tuple[int, int]) -> float:
        x, y = np.multiply.outer(axis, [reach, -reach])
        scanned = np.isfinite(eye.frame.sample(np.ones_like(eye.gcipl_um), x, y)).all(0)
        return float(2 * reach[scanned].max(initial=0))

    width, height = (
        float(np.percentile([side(eye, axis) for eye in eyes], 10, method="lower"))
        for axis in ((1, 0), (0, 1))
    )
    return Region(width_mm=width, height_mm=height, symmetric=symmetric)
