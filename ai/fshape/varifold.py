"""The functional varifold distance, which compares F-shapes without matching their vertices.

Its kernel is Gaussian in position and in signal, and Binet in direction. Summed over all pairs of
triangles, it takes 64 million terms at the paper's size. But the kernel is a product of one factor
for each axis, and each factor is the dot product of a few features. So a shape becomes one small
array, in time that grows with its triangles, and the distance is a plain squared difference.
"""

import math

import torch
from torch import Tensor

from ai.fshape.products import sum_of_products
from ai.fshape.recipe import Scale
from ai.fshape.shape import FShape

_NODE_STEP = 0.7  # in kernel widths
_MARGIN = 0.25  # in kernel widths: how far a shape may move beyond the given shapes
_CUT_OFF = 16.0  # caps the exponent: smaller factors multiply into denormals, which are slow


class Varifold:
    """Embeds F-shapes as arrays, so that their varifold distance is a Euclidean one.

    It is valid only for shapes near the given ones. They must be nearly flat, as the ILM is when it
    is measured from Bruch's membrane.
    """

    def __init__(self, scale: Scale, shapes: list[FShape]) -> None:
        x, y, z = torch.cat([shape.vertices for shape in shapes]).T
        self._x, self._y = _Axis(x, scale.space_mm), _Axis(y, scale.space_mm)
        self._signal = _Axis(torch.cat([shape.signal for shape in shapes]), scale.signal_um)
        self._level, self._space_mm = z.mean(), scale.space_mm

    def embed(self, shape: FShape) -> Tensor:
        """Map a shape to an array, whose squared distance from another's is the varifold's."""
        (x, y, z, signal), normal = _cells(shape)
        slopes = self._height_and_direction(z, normal)
        return sum_of_products(self._x(x), slopes, self._y(y), self._signal(signal))

    def _height_and_direction(self, z: Tensor, normal: Tensor) -> Tensor:
        """Each cell's features for the kernel's factors in height and in normal direction.

        Heights and slopes are small beside the kernel's width, so the first terms of a series
        suffice.
        """
        height, (along_x, along_y, up) = (z - self._level) / self._space_mm, normal
        terms = [up / math.sqrt(2), along_x, along_y, height * up, height.square() * up]
        cosine: Tensor = up * normal.square().sum(0).rsqrt()
        return torch.stack(terms) * (math.sqrt(2) * cosine * torch.exp(-height.square()))


class _Axis:
    """Nyström features on evenly spaced nodes. Their dot product is one axis's Gaussian kernel."""

    def __init__(self, values: Tensor, sigma: float) -> None:
        first = math.floor((values.min().item() / sigma - _MARGIN) / _NODE_STEP)
        last = math.ceil((values.max().item() / sigma + _MARGIN) / _NODE_STEP)
        nodes = _NODE_STEP * torch.arange(first, last + 1, dtype=torch.float64)[:, None]
        factor = torch.linalg.cholesky(torch.exp(-(nodes - nodes.T).square()))
        self._whiten: Tensor = torch.linalg.inv(factor).to(values)
        self._nodes, self._sigma = nodes.to(values), sigma

    def __call__(self, values: Tensor) -> Tensor:
        squares = (values / self._sigma - self._nodes).square()
        return self._whiten @ torch.exp(-squares.clamp(max=_CUT_OFF))


def _cells(shape: FShape) -> tuple[Tensor, Tensor]:
    """Return each grid cell's center and signal (4, cells), and its normal, scaled by its area."""
    values = torch.cat([shape.vertices.T, shape.signal[None]])
    corners = shape.triangles.reshape(-1, 2, 3).permute(2, 1, 0)
    i, j, k = values.index_select(1, corners.ravel()).reshape(4, *corners.shape).unbind(1)
    (ax, ay, az, _), (bx, by, bz, _) = j - i, k - i
    normals = torch.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])
    return (i + j + k).sum(1) / 6, normals.sum(1) / 2
