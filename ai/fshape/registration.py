"""Register an eye to a fixed template: by layers, or by the paper's varifold, which is here.

The paper minimizes one eye's terms of its equation 1. The template is deformed onto the eye by
geodesic shooting, and a residual is added to its signal. Both are fitted together, coarse to fine.
"""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.fshape.layer_registration import LayerMatcher
from ai.fshape.recipe import FShapeRecipe, Registration
from ai.fshape.shape import FShape
from ai.fshape.shooting import Controls, hamiltonian, shoot
from ai.fshape.varifold import Varifold
from ai.network.hardware import best_device

_CONTROL_TOLERANCE = 1e-3
COARSE_ITERATIONS, FINAL_ITERATIONS = 10, 40


def register(
    template: FShape, eye: FShape, recipe: FShapeRecipe, device: torch.device | None = None
) -> NDArray[np.float64]:
    """Register an eye, and return its thinning at each of the template's vertices, in µm.

    That is the template's signal minus the registered eye's: positive where the eye is thinner.
    Only the varifold uses `device`.
    """
    if recipe.registration == Registration.LAYERS:
        return LayerMatcher(template, recipe).match(eye)[1]
    template, eye = on_device(template, device), on_device(eye, device)
    eye, factor = scale_signal(eye, template, recipe)
    match = Match(template, eye, choose_controls(template, recipe), recipe)
    areas = template.vertex_areas()

    def costs() -> Iterable[Tensor]:
        yield match.cost(template, areas)

    for scale in recipe.scales:
        match.set_varifold(Varifold(scale, [template, eye]))
        minimize(match.variables, costs, is_final=scale == recipe.scales[-1])
    return (template.signal - factor * match.signal()).double().numpy(force=True)


def on_device(shape: FShape, device: torch.device | None = None) -> FShape:
    """Move a shape to `device`, or else to the best one, in float32."""
    return shape.to(device or best_device(), torch.float32)


def scale_signal(eye: FShape, template: FShape, recipe: FShapeRecipe) -> tuple[FShape, float]:
    """Scale an eye's signal to the template's mean, if `recipe.level` is set.

    Return the scaled eye, and the factor that restores its true thickness.
    """
    actual, target = (max(shape.signal.mean().item(), 1e-3) for shape in (eye, template))
    factor = actual / target if recipe.level else 1.0
    return replace(eye, signal=eye.signal / factor), factor


def choose_controls(template: FShape, recipe: FShapeRecipe) -> Controls:
    """Choose the vertices of the template that carry the deformation's momenta."""
    return Controls.among(template.vertices, recipe.deformation_mm, _CONTROL_TOLERANCE)


class Match:
    """The variables and the cost of one eye's registration: its momenta and registered signal.

    The variables are scaled so that the cost is about equally steep in each.
    """

    def __init__(
        self, template: FShape, eye: FShape, controls: Controls, recipe: FShapeRecipe
    ) -> None:
        self._eye, self._controls, self._recipe = eye, controls, recipe
        self._start = template.signal
        self._flow = eye.vertices.new_zeros(len(controls.index), 3, requires_grad=True)
        self._change = torch.zeros_like(self._start, requires_grad=True)
        self.variables = [self._flow, self._change]
        self._flow_unit = flow_unit(recipe).to(eye.vertices)
        self._signal_unit = signal_unit(template, recipe)

    def set_varifold(self, varifold: Varifold) -> None:
        """Measure the mismatch with this varifold from now on. Call this before `cost`."""
        self._varifold, self._target = varifold, varifold.embed(self._eye)

    def signal(self) -> Tensor:
        """The current estimate of the eye's thickness at the template's vertices."""
        return self._start + self._signal_unit * self._change

    def cost(self, template: FShape, areas: Tensor) -> Tensor:
        """The deformation's energy, plus the weighted residual norm and varifold distance."""
        recipe, signal = self._recipe, self.signal()
        controls = template.vertices[self._controls.index]
        momenta = self._controls.momenta(self._flow_unit * self._flow)
        points, _ = shoot(torch.cat([controls, template.vertices]), momenta, recipe.deformation_mm)
        moved = FShape(points[len(controls) :], signal, template.triangles)
        return (
            hamiltonian(controls.double(), momenta.double(), recipe.deformation_mm)
            + recipe.residual_weight * (areas * (signal - template.signal).square()).sum()
            + recipe.match_weight * (self._varifold.embed(moved) - self._target).square().sum()
        )


def flow_unit(recipe: FShapeRecipe) -> Tensor:
    """The scale of the flow variables in x, y and z. Height gets less, as its cost is steeper."""
    return torch.tensor([0.3, 0.3, 0.1]) / math.sqrt(recipe.match_weight)


def signal_unit(template: FShape, recipe: FShapeRecipe) -> Tensor:
    """The scale of the signal variable at each vertex, which evens out the cost's steepness."""
    finest = recipe.scales[-1]
    stiffness = recipe.match_weight * template.vertex_areas()
    return 0.4 * finest.signal_um / finest.space_mm * stiffness.rsqrt()


class _Lbfgs(torch.optim.LBFGS):
    """L-BFGS without its guards against `torch.compile`, whose import takes most of a second."""

    add_param_group = inspect.unwrap(torch.optim.LBFGS.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.LBFGS.zero_grad)


def minimize(
    variables: list[Tensor], costs: Callable[[], Iterable[Tensor]], *, is_final: bool
) -> None:
    """Minimize the sum of `costs` by L-BFGS, with more iterations at the final scale.

    Terms are differentiated one at a time, so that memory does not grow with the cohort.
    """
    optimizer = _Lbfgs(
        variables,
        max_iter=FINAL_ITERATIONS if is_final else COARSE_ITERATIONS,
        history_size=20,
        tolerance_change=1e-7,
        line_search_fn="strong_wolfe",
    )

    def evaluate() -> float:
        optimizer.zero_grad()
        total = 0.0
        for cost in costs():
            torch.autograd.backward(cost)
            total += cost.item()
        return total

    optimizer.step(evaluate)  # type: ignore[no-untyped-call]
