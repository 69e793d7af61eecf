"""The classifier's region of interest, its triangle mesh, and the sampling of an eye on it."""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from ai.core.anatomy import Layer
from ai.core.errors import UserError
from ai.fshape import layer_grids
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.shape import FShape
from ai.measure.maps import Map, smooth

MAX_SIDE_MM = 4.8
HOLE_MM = (0.8, 0.6)  # the area left out around the fovea; close to the paper's
_MIN_SIZE_MM = (2.0, 0.2)
_MIN_READABLE = 0.9
_GAP_MM = 0.1  # the sigma of the Gaussian mean that fills small unreadable spots
_MIN_EYES, _MIN_AREA = 0.9, 0.75  # fractions; see common_region


class Region(BaseModel, frozen=True):
    """A rectangle centered on the fovea, with a rectangular hole in its middle."""

    width_mm: float
    height_mm: float
    symmetric: bool  # average top and bottom, for scans that do not say which is which
    step_mm: float = 0.075  # 4,162 vertices at the widest, where the paper has 4,120

    def __str__(self) -> str:
        averaged = ", top and bottom averaged" if self.symmetric else ""
        return (
            f"{self.width_mm:g} x {self.height_mm:g} mm about the fovea, without its central "
            f"{HOLE_MM[0]:g} x {min(HOLE_MM[1], self.height_mm):g} mm{averaged}"
        )

    def mesh(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """Return the points (n, 2) and triangles (t, 3) of a grid whose cells are cut in two."""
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
        cells = cells[(np.abs(points[cells].mean(1)) > np.divide(HOLE_MM, 2)).any(1)]
        used, triangles = np.unique(cells[:, [0, 1, 2, 1, 3, 2]], return_inverse=True)
        return points[used], triangles.reshape(-1, 3)

    def is_covered_by(self, eye: EyeMaps) -> bool:
        """Whether the region is all scanned and 90% readable, and its gaps can be filled."""
        (x, y), height = self.mesh()[0].T, eye.height()
        readable = np.isfinite(eye.frame.sample(height, x, y)).mean()
        filled = np.isfinite(self.sample(eye, height)).all()
        return bool(eye.is_scanned(x, y).all() and readable >= _MIN_READABLE and filled)

    def fshape(
        self, eye: EyeMaps, layer: Layer = Layer.GCIPL, *, with_grids: bool = True
    ) -> FShape:
        """Build an eye's F-shape: the ILM's surface, with a layer's thickness as its signal.

        Only registration by layers needs the grids.
        """
        points, triangles = self.mesh()
        vertices = np.column_stack([points, self.sample(eye, eye.height()) / 1000])
        means = cache(lambda group: self._local_means(eye, np.sum([*map(eye.thickness, group)], 0)))
        signal, grids = self._sample_at(eye, means((layer,)), points), None
        if with_grids:
            nodes = layer_grids.lattice(points.max(0) + layer_grids.MARGIN_MM, layer_grids.STEP_MM)
            groups = [(layer,), *layer_grids.GUIDE_LAYERS]
            grids = np.stack([self._sample_at(eye, means(each), nodes) for each in groups])
        return FShape(
            torch.from_numpy(vertices), torch.from_numpy(signal), torch.from_numpy(triangles), grids
        )

    def sample(self, eye: EyeMaps, values: Map) -> NDArray[np.float64]:
        """Sample a map at each vertex, as a local mean that also fills small unreadable spots."""
        return self._sample_at(eye, self._local_means(eye, values), self.mesh()[0])

    def _local_means(self, eye: EyeMaps, values: Map) -> Map:
        means = smooth(values, eye.frame.raster, self.step_mm / 2)
        if np.isnan(means).any():
            means = np.where(np.isnan(means), smooth(values, eye.frame.raster, _GAP_MM), means)
        return means

    def _sample_at(
        self, eye: EyeMaps, means: Map, points: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        x, y = np.moveaxis(points, -1, 0)
        sides = (y, -y) if self.symmetric else (y,)
        return np.asarray(np.mean([eye.frame.sample(means, x, side) for side in sides], 0))


def common_region(eyes: list[EyeMaps], *, symmetric: bool) -> Region:
    """Choose a rectangle that 90% of the eyes or more cover, in steps of 0.1 mm.

    It is the largest such, less up to a quarter of its area if that keeps more eyes. Labels play no
    part in the choice.
    """
    width, height = np.meshgrid(
        *(np.arange(round(side * 10), round(MAX_SIDE_MM * 10) + 1) / 10 for side in _MIN_SIZE_MM)
    )
    x = np.multiply.outer([-1, -1, 1, 1], width / 2)
    y = np.multiply.outer([-1, 1, -1, 1], height / 2)
    covering = np.sum([eye.is_scanned(x, y).all(0) for eye in eyes], 0)
    area = width * height * (covering >= math.ceil(_MIN_EYES * len(eyes)))
    if not area.any():
        raise UserError(
            "The scans have no region in common: nine in ten must cover "
            f"{_MIN_SIZE_MM[0]:g} mm across and {_MIN_SIZE_MM[1]:g} mm up about the fovea."
        )
    covering[area < _MIN_AREA * area.max()] = 0
    best = np.lexsort([area.ravel(), covering.ravel()])[-1]
    return Region(width_mm=width.flat[best], height_mm=height.flat[best], symmetric=symmetric)
