"""The functional varifold product, which compares F-shapes without matching their vertices."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ai.fshape.mesh import FShape
from ai.fshape.shooting import gaussian


@dataclass(frozen=True)
class Scale:
    space_mm: float
    signal_um: float


def product(a: FShape, b: FShape, scale: Scale) -> Tensor:
    """Gaussian in position and in signal; Binet in direction, so winding does not matter."""
    (place_a, normal_a), (place_b, normal_b) = _cells(a, scale), _cells(b, scale)
    return (gaussian(place_a, place_b, 1) * (normal_a @ normal_b.mT).square()).sum((-2, -1))


def squared_distance(a: FShape, b: FShape, scale: Scale, b_with_b: Tensor) -> Tensor:
    """`b_with_b` is product(b, b, scale), which does not change while `a` is fitted."""
    return product(a, a, scale) - 2 * product(a, b, scale) + b_with_b


def squared_norm(signal: Tensor, on: FShape) -> Tensor:
    """The L2 norm of a signal on a surface, with each triangle's area shared by its corners."""
    return torch.sum(signal[..., on.triangles].square().mean(-1) * _areas(on).norm(dim=-1), -1)


def _areas(shape: FShape) -> Tensor:
    """Each triangle's normal, as long as its area."""
    i, j, k = shape.vertices[..., shape.triangles, :].unbind(-2)
    areas: Tensor = torch.linalg.cross(j - i, k - i) / 2
    return areas


def _cells(shape: FShape, scale: Scale) -> tuple[Tensor, Tensor]:
    centres = shape.vertices[..., shape.triangles, :].mean(-2) / scale.space_mm
    signal = shape.signal[..., shape.triangles].mean(-1, keepdim=True) / scale.signal_um
    areas = _areas(shape)
    # Of length sqrt(area), so that a squared dot product is both areas times the squared cosine.
    return torch.cat([centres, signal], -1), areas / areas.norm(dim=-1, keepdim=True).sqrt()
