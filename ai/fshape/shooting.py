"""Geodesic shooting: the deformation that a set of momenta generates."""

import torch
from torch import Tensor


def gaussian(x: Tensor, y: Tensor, sigma: float) -> Tensor:
    """exp(-r² / sigma²) between every two points; the convention has no factor 2."""
    x, y = x / sigma, y / sigma
    return torch.exp(
        2 * x @ y.mT - x.square().sum(-1)[..., None] - y.square().sum(-1)[..., None, :]
    )


def hamiltonian(x: Tensor, p: Tensor, sigma: float) -> Tensor:
    return (p * (gaussian(x, x, sigma) @ p)).sum((-2, -1)) / 2


def shoot(x: Tensor, p: Tensor, sigma: float, steps: int) -> tuple[Tensor, Tensor]:
    """Points and momenta at time 1, by the explicit midpoint rule."""
    h = 1 / steps
    for _ in range(steps):
        dx, dp = _flow(x, p, sigma)
        dx, dp = _flow(x + h / 2 * dx, p + h / 2 * dp, sigma)
        x, p = x + h * dx, p + h * dp
    return x, p


def _flow(x: Tensor, p: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    kernel = gaussian(x, x, sigma)
    pull = kernel * (p @ p.mT)
    return kernel @ p, 2 / sigma**2 * (pull.sum(-1, keepdim=True) * x - pull @ x)
