"""Geodesic shooting: the deformation that momenta on a few control points generate."""

from dataclasses import dataclass

import torch
from torch import Tensor

STEPS = 2  # points move about a tenth of the kernel's width, so two steps err by under 1 µm


def gaussian(x: Tensor, y: Tensor, sigma: float) -> Tensor:
    """The kernel exp(-r² / sigma²) between each point of `x` and each of `y`, with no factor 2."""
    x, y = x / sigma, y / sigma
    one_x, one_y = torch.ones_like(x[:, :1]), torch.ones_like(y[:, :1])
    # One matrix product also adds the squared norms, saving two passes over the large matrix.
    left = torch.cat([2 * x, -x.square().sum(1, keepdim=True), one_x], 1)
    right = torch.cat([y.T, one_y.T, -y.T.square().sum(0, keepdim=True)])
    return (left @ right).exp_()


def hamiltonian(x: Tensor, p: Tensor, sigma: float) -> Tensor:
    """The kinetic energy of the deformation that momenta `p` at points `x` generate."""
    return (p * (gaussian(x, x, sigma) @ p)).sum() / 2


def shoot(x: Tensor, p: Tensor, sigma: float, steps: int = STEPS) -> tuple[Tensor, Tensor]:
    """Integrate the points `x` and momenta `p` to time 1, by the explicit midpoint rule.

    The first `len(p)` points are the control points, which drive the flow. The rest are carried
    along.
    """
    h = 1 / steps
    for _ in range(steps):
        dx, dp = flow(x, p, sigma)
        dx, dp = flow(x + h / 2 * dx, p + h / 2 * dp, sigma)
        x, p = x + h * dx, p + h * dp
    return x, p


def flow(x: Tensor, p: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Evaluate Hamilton's equations: the time derivatives of the points and of the momenta."""
    controls = x[: len(p)]
    pull = gaussian(controls, controls, sigma) * (p @ p.T)
    force = 2 / sigma**2 * (pull.sum(1, keepdim=True) * controls - pull @ controls)
    return (p.T @ gaussian(controls, x, sigma)).T, force  # faster with the long axis last


@dataclass(frozen=True)
class Controls:
    """Control points: a subset whose Gaussian kernels approximate those of all the points."""

    index: Tensor  # (k,): which points are control points
    fields: Tensor  # (n, k): smooth fields of unit energy; fields @ fields.T is the kernel

    @classmethod
    def among(cls, points: Tensor, sigma: float, tolerance: float) -> "Controls":
        """Choose control points by pivoted Cholesky factorization of the kernel matrix.

        The worst-approximated point is added until every error is within `tolerance`.
        """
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
        """The momenta that generate the velocity `fields @ weights`, of energy |weights|² / 2."""
        momenta: Tensor = torch.linalg.solve_triangular(
            self.fields[self.index].T, weights, upper=True
        )
        return momenta
