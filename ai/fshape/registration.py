"""Estimate an atlas, and register an eye to it (Tahvilian et al., equation 1).

The template is shot onto each eye, and a residual is added to its signal. Both are fitted
together, coarse to fine.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from ai.fshape.mesh import FShape
from ai.fshape.shooting import hamiltonian, shoot
from ai.fshape.varifold import Scale, product, squared_distance, squared_norm

DEFORMATION_MM = 1.5
SCALES = (Scale(0.8, 40), Scale(0.4, 20))
MATCH_WEIGHT = 40.0
RESIDUAL_WEIGHT = 1e-4  # any more, and the deformation absorbs the thinning
TEMPLATE_WEIGHT = 1e-6
_SHOOTING_STEPS = 3
_ITERATIONS = 30
# The optimiser works in these units, in which every kind of variable is of about size 1.
_MOMENTUM_UNIT, _SIGNAL_UNIT, _VERTEX_UNIT = 0.01, 20.0, 0.01


def register(template: FShape, eye: FShape) -> Tensor:
    """The template's signal minus the registered eye's, in µm: positive where it is thinner."""
    fit = _Fit(template, eye)
    for scale in SCALES:
        _minimize(fit.variables, partial(_one_cost, fit, template, scale))
    return -_SIGNAL_UNIT * fit.residual.detach()


def estimate_atlas(eyes: list[FShape]) -> FShape:
    """Fit the template's geometry and signal together with every eye's momenta and residual."""
    start = FShape(
        torch.stack([eye.vertices for eye in eyes]).mean(0),
        torch.stack([eye.signal for eye in eyes]).mean(0),
        eyes[0].triangles,
    )
    moved = torch.zeros_like(start.vertices, requires_grad=True)
    changed = torch.zeros_like(start.signal, requires_grad=True)
    fits = [_Fit(start, eye) for eye in eyes]
    # Every eye pulls on the template, so its steps are scaled down to match theirs.
    share = len(eyes) ** -0.5

    def template() -> FShape:
        return FShape(
            start.vertices + share * _VERTEX_UNIT * moved,
            start.signal + share * _SIGNAL_UNIT * changed,
            start.triangles,
        )

    def costs(scale: Scale) -> Iterator[Tensor]:
        yield TEMPLATE_WEIGHT * squared_norm(template().signal, start)
        for fit in fits:
            yield fit.cost(template(), scale)

    for scale in SCALES:
        variables = [moved, changed, *(v for fit in fits for v in fit.variables)]
        _minimize(variables, partial(costs, scale))
    with torch.no_grad():
        return template()


class _Fit:
    """One eye's momenta and residual."""

    def __init__(self, template: FShape, eye: FShape) -> None:
        self.momenta = torch.zeros_like(template.vertices, requires_grad=True)
        self.residual = torch.zeros_like(template.signal, requires_grad=True)
        self.variables = [self.momenta, self.residual]
        self._eye = eye
        self._with_itself = {scale: product(eye, eye, scale) for scale in SCALES}

    def cost(self, template: FShape, scale: Scale) -> Tensor:
        momenta, residual = _MOMENTUM_UNIT * self.momenta, _SIGNAL_UNIT * self.residual
        vertices, _ = shoot(template.vertices, momenta, DEFORMATION_MM, _SHOOTING_STEPS)
        moved = FShape(vertices, template.signal + residual, template.triangles)
        return (
            hamiltonian(template.vertices, momenta, DEFORMATION_MM)
            + RESIDUAL_WEIGHT * squared_norm(residual, template)
            + MATCH_WEIGHT * squared_distance(moved, self._eye, scale, self._with_itself[scale])
        )


def _one_cost(fit: _Fit, template: FShape, scale: Scale) -> Iterator[Tensor]:
    yield fit.cost(template, scale)


def _minimize(variables: list[Tensor], costs: Callable[[], Iterator[Tensor]]) -> None:
    """Terms are differentiated one at a time, so memory does not grow with the cohort."""
    optimizer = torch.optim.LBFGS(
        variables, max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe"
    )

    def evaluate() -> float:
        optimizer.zero_grad()
        total = 0.0
        for cost in costs():
            torch.autograd.backward(cost)
            total += cost.item()
        return total

    optimizer.step(evaluate)  # type: ignore[no-untyped-call]
