"""The region of interest, its triangles, and an eye's F-shape on them."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel

from ai.core.anatomy import Layer
from ai.core.errors import UserError
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.shape import FShape
from ai.measure.maps import Map, smooth

WIDEST_MM = 4.8
HOLE_MM = (0.8, 0.6)  # about the paper's, around the fovea
_NARROWEST_MM = (2.0, 0.2)
_LEAST_READABLE = 0.9
_GAP_MM = 0.1  # the width of the mean that fills a small unreadable spot
_MOST_EYES, _LEAST_AREA = 0.9, 0.75


class Region(BaseModel, frozen=True):
    """A rectangle about the fovea, with a rectangular hole."""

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
        cells = cells[(np.abs(points[cells].mean(1)) > np.divide(HOLE_MM, 2)).any(1)]
        used, triangles = np.unique(cells[:, [0, 1, 2, 1, 3, 2]], return_inverse=True)
        return points[used], triangles.reshape(-1, 3)

    def is_covered_by(self, eye: EyeMaps) -> bool:
        (x, y), height = self.mesh()[0].T, eye.height()
        readable = np.isfinite(eye.frame.sample(height, x, y)).mean()
        filled = np.isfinite(self.sample(eye, height)).all()
        return bool(eye.is_scanned(x, y).all() and readable >= _LEAST_READABLE and filled)

    def fshape(self, eye: EyeMaps, layer: Layer = Layer.GCIPL) -> FShape:
        points, triangles = self.mesh()
        vertices = np.column_stack([points, self.sample(eye, eye.height()) / 1000])
        signal = self.sample(eye, eye.thickness(layer))
        return FShape(*map(torch.from_numpy, (vertices, signal, triangles)))

    def sample(self, eye: EyeMaps, values: Map) -> NDArray[np.float64]:
        """The mean of a map about each vertex."""
        (x, y), raster = self.mesh()[0].T, eye.frame.raster
        means = smooth(values, raster, self.step_mm / 2)
        if np.isnan(means).any():
            means = np.where(np.isnan(means), smooth(values, raster, _GAP_MM), means)
        sides = (y, -y) if self.symmetric else (y,)
        return np.asarray(np.mean([eye.frame.sample(means, x, side) for side in sides], 0))


def common_region(eyes: list[EyeMaps], *, symmetric: bool) -> Region:
    """The largest rectangle that nine eyes in ten cover, in steps of 0.1 mm.

    It gives up a quarter of its area rather than lose an eye. No label plays a part.
    """
    width, height = np.meshgrid(
        *(np.arange(round(least * 10), round(WIDEST_MM * 10) + 1) / 10 for least in _NARROWEST_MM)
    )
    x, y = (
        np.multiply.outer([-1, -1, 1, 1], width / 2),
        np.multiply.outer([-1, 1, -1, 1], height / 2),
    )
    covering = np.sum([eye.is_scanned(x, y).all(0) for eye in eyes], 0)
    area = width * height * (covering >= math.ceil(_MOST_EYES * len(eyes)))
    if not area.any():
        raise UserError(
            "The scans have no region in common: nine in ten must cover "
            f"{_NARROWEST_MM[0]:g} mm across and {_NARROWEST_MM[1]:g} mm up about the fovea."
        )
    covering[area < _LEAST_AREA * area.max()] = 0
    best = np.lexsort([area.ravel(), covering.ravel()])[-1]
    return Region(width_mm=width.flat[best], height_mm=height.flat[best], symmetric=symmetric)
