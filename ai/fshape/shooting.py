"""Geodesic shooting: the deformation that momenta on a few control points generate."""

from dataclasses import dataclass

import torch
from torch import Tensor

STEPS = 2  # a flow moves a tenth of its width or so, which two steps follow within a micron


def gaussian(x: Tensor, y: Tensor, sigma: float) -> Tensor:
    """exp(-r² / sigma²) between every two points; the convention has no factor 2."""
    x, y = x / sigma, y / sigma
    one_x, one_y = torch.ones_like(x[:, :1]), torch.ones_like(y[:, :1])
    # The squares ride in the product, which saves two passes over the large matrix.
    left = torch.cat([2 * x, -x.square().sum(1, keepdim=True), one_x], 1)
    right = torch.cat([y.T, one_y.T, -y.T.square().sum(0, keepdim=True)])
    return (left @ right).exp_()


def hamiltonian(x: Tensor, p: Tensor, sigma: float) -> Tensor:
    return (p * (gaussian(x, x, sigma) @ p)).sum() / 2


def shoot(x: Tensor, p: Tensor, sigma: float, steps: int = STEPS) -> tuple[Tensor, Tensor]:
    """Points and momenta at time 1, by the explicit midpoint rule.

    The first points, as many as there are momenta, drive the flow. The rest are carried along.
    """
    h = 1 / steps
    for _ in range(steps):
        dx, dp = flow(x, p, sigma)
        dx, dp = flow(x + h / 2 * dx, p + h / 2 * dp, sigma)
        x, p = x + h * dx, p + h * dp
    return x, p


def flow(x: Tensor, p: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Hamilton's equations: how fast the points and the momenta change."""
    driving = x[: len(p)]
    pull = gaussian(driving, driving, sigma) * (p @ p.T)
    force = 2 / sigma**2 * (pull.sum(1, keepdim=True) * driving - pull @ driving)
    return (p.T @ gaussian(driving, x, sigma)).T, force  # the long axis last is faster


@dataclass(frozen=True)
class Controls:
    """Points whose Gaussians can stand in for those of all the others."""

    index: Tensor  # (k,)
    fields: Tensor  # (n, k): smooth fields of unit energy; fields @ fields.T is the kernel

    @classmethod
    def among(cls, points: Tensor, sigma: float, tolerance: float) -> "Controls":
        """A pivoted Cholesky factor: add the point that is explained worst, until all are."""
        exact = points.double()
        unexplained = torch.ones_like(exact[:, 0])
        index, fields = [], exact.new_zeros(len(exact), 0)
        while unexplained.max() > tolerance:
            k = int(unexplained.argmax())
            field = gaussian(exact, exact[k : k + 1], sigma)[:, 0] - fields @ fields[k]
            field = field / unexplained[k].sqrt()
            unexplained = unexplained - field.square()
            index.append(k)
            fields = torch.column_stack([fields, field])
        return cls(torch.tensor(index, device=points.device), fields.to(points.dtype))

    def momenta(self, weights: Tensor) -> Tensor:
        """Those that start the flow `fields @ weights`, whose energy is |weights|² / 2."""
        momenta: Tensor = torch.linalg.solve_triangular(
            self.fields[self.index].T, weights, upper=True
        )
        return momenta
