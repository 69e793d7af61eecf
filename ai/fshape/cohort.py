"""A cohort's measured eyes, and their residuals against an atlas of some or all of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.core.checkpoints import Arrays, Checkpoints
from ai.fshape.atlas import estimate_atlas
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.groups import Groups, check_groups
from ai.fshape.recipe import FShapeRecipe
from ai.fshape.region import Region
from ai.fshape.registration import register
from ai.fshape.shape import FShape
from ai.measure import zones

Advance = Callable[[float], None]  # takes the share of one atlas's work that was just done


@dataclass(frozen=True)
class CohortEye:
    name: str
    person: str
    has_ms: bool
    make: str
    maps: EyeMaps


@dataclass(frozen=True)
class Registered:
    template: FShape
    residuals: NDArray[np.float64]  # (eyes, vertices), for every eye of the cohort


@dataclass(frozen=True)
class Cohort:
    """Eyes that all cover the region."""

    eyes: list[CohortEye]
    region: Region
    layer: Layer = Layer.GCIPL
    recipe: FShapeRecipe = field(default_factory=FShapeRecipe)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)

    def __post_init__(self) -> None:
        check_groups([(eye.person, eye.has_ms) for eye in self.eyes])

    @cached_property
    def groups(self) -> Groups:
        return Groups.of([eye.person for eye in self.eyes], [eye.has_ms for eye in self.eyes])

    @cached_property
    def points(self) -> NDArray[np.float64]:
        return self.region.mesh()[0]

    @cached_property
    def shapes(self) -> list[FShape]:
        return [self.region.fshape(eye.maps, self.layer) for eye in self.eyes]

    def thickness(self, layer: Layer) -> NDArray[np.float64]:
        """(eyes, vertices), without registration."""
        return np.stack([self.region.sample(e.maps, e.maps.thickness(layer)) for e in self.eyes])

    def sector_means(self) -> NDArray[np.float64]:
        """(eyes, sectors): of each ETDRS sector, the part that every eye's scan covers."""
        sides = (zones.Y, -zones.Y) if self.region.symmetric else (zones.Y,)
        common = np.ones(zones.X.shape, bool)
        for eye in self.eyes:
            common &= np.all([eye.maps.is_scanned(zones.X, y) for y in sides], 0)
        rows = []
        for maps in (eye.maps for eye in self.eyes):
            values = [maps.frame.sample(maps.thickness(self.layer), zones.X, y) for y in sides]
            known = np.ma.masked_invalid(np.where(common, np.mean(values, 0), np.nan))
            rows.append(
                [
                    known[zone].mean() if known[zone].count() else np.nan
                    for zone in zones.ETDRS.values()
                ]
            )
        means = np.array(rows)
        return means[:, np.isfinite(means).all(0)]

    def register(
        self, left_out: NDArray[np.bool_] | None, advance: Advance = lambda _: None
    ) -> Registered:
        """Every eye is registered to the finished template, exactly as a new one will be.

        The eyes that are `left_out` have no part in the template.
        """
        members = [
            shape for k, shape in enumerate(self.shapes) if left_out is None or not left_out[k]
        ]
        arrays = self._once("atlas", members, lambda: estimate_atlas(members, self.recipe).arrays())
        template, residuals = FShape.from_arrays(arrays), []
        advance(0.5)
        for shape in self.shapes:
            step = partial(self._residual, template, shape)
            residuals.append(self._once("residual", [template, shape], step)["residual"])
            advance(0.5 / len(self.shapes))
        return Registered(template, np.stack(residuals))

    def _residual(self, template: FShape, eye: FShape) -> Arrays:
        return {"residual": register(template, eye, self.recipe)}

    def _once(self, name: str, shapes: list[FShape], step: Callable[[], Arrays]) -> Arrays:
        content = (array.tobytes() for shape in shapes for array in shape.arrays().values())
        return self.checkpoints.once([name, self.recipe.model_dump_json(), *content], step)
