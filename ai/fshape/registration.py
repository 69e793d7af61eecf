"""Register an eye to a frozen template: one bracket of equation 1 in Tahvilian et al.

The template is shot onto the eye, and a residual is added to its signal. Both are fitted
together, coarse to fine.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ai.fshape.recipe import FShapeRecipe
from ai.fshape.shape import FShape
from ai.fshape.shooting import Controls, hamiltonian, shoot
from ai.fshape.varifold import Varifold
from ai.network.hardware import best_device

_CONTROL_TOLERANCE = 1e-3
COARSE_ITERATIONS, FINAL_ITERATIONS = 10, 40


def register(
    template: FShape, eye: FShape, recipe: FShapeRecipe, device: torch.device | None = None
) -> NDArray[np.float64]:
    """The template's signal minus the registered eye's, in µm: positive where it is thinner."""
    template, eye = on_device(template, device), on_device(eye, device)
    eye, factor = leveled(eye, template, recipe)
    match = Match(template, eye, controls_of(template, recipe), recipe)
    areas = template.vertex_areas()

    def costs() -> Iterable[Tensor]:
        yield match.cost(template, areas)

    for scale in recipe.scales:
        match.look_at(Varifold(scale, [template, eye]))
        minimize(match.variables, costs, is_final=scale == recipe.scales[-1])
    return (template.signal - factor * match.signal()).double().numpy(force=True)


def on_device(shape: FShape, device: torch.device | None = None) -> FShape:
    return shape.to(device or best_device(), torch.float32)


def leveled(eye: FShape, template: FShape, recipe: FShapeRecipe) -> tuple[FShape, float]:
    """The eye as it is matched, and the factor that gives back its true thickness."""
    own, wanted = (max(shape.signal.mean().item(), 1e-3) for shape in (eye, template))
    factor = own / wanted if recipe.level else 1.0
    return replace(eye, signal=eye.signal / factor), factor


def controls_of(template: FShape, recipe: FShapeRecipe) -> Controls:
    return Controls.among(template.vertices, recipe.deformation_mm, _CONTROL_TOLERANCE)


class Match:
    """One eye's momenta and registered signal, in units that make the cost about equally steep."""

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

    def look_at(self, varifold: Varifold) -> None:
        self._varifold, self._target = varifold, varifold.embed(self._eye)

    def signal(self) -> Tensor:
        return self._start + self._signal_unit * self._change

    def cost(self, template: FShape, areas: Tensor) -> Tensor:
        recipe, signal = self._recipe, self.signal()
        driving = template.vertices[self._controls.index]
        momenta = self._controls.momenta(self._flow_unit * self._flow)
        points, _ = shoot(torch.cat([driving, template.vertices]), momenta, recipe.deformation_mm)
        moved = FShape(points[len(driving) :], signal, template.triangles)
        return (
            hamiltonian(driving.double(), momenta.double(), recipe.deformation_mm)
            + recipe.residual_weight * (areas * (signal - template.signal).square()).sum()
            + recipe.match_weight * (self._varifold.embed(moved) - self._target).square().sum()
        )


def flow_unit(recipe: FShapeRecipe) -> Tensor:
    """A match holds the surface's height more stiffly than its place along the retina."""
    return torch.tensor([0.3, 0.3, 0.1]) / math.sqrt(recipe.match_weight)


def signal_unit(template: FShape, recipe: FShapeRecipe) -> Tensor:
    finest = recipe.scales[-1]
    stiffness = recipe.match_weight * template.vertex_areas()
    return 0.4 * finest.signal_um / finest.space_mm * stiffness.rsqrt()


def minimize(
    variables: list[Tensor], costs: Callable[[], Iterable[Tensor]], *, is_final: bool
) -> None:
    """Terms are differentiated one at a time, so memory does not grow with the cohort."""
    optimizer = torch.optim.LBFGS(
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
