"""The limits of GCIPL at each point of an F-shape atlas, which give an eye's deviation map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ai.core.anatomy import Layer
from ai.core.checkpoints import Checkpoints
from ai.core.norms import DeviationMap
from ai.fshape.cohort import Cohort, CohortEye, OnProgress
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.layer_registration import LayerMatcher
from ai.fshape.recipe import FShapeRecipe, Registration
from ai.fshape.region import Region, common_region
from ai.fshape.shape import FShape
from ai.reference.limits import MIN_PEOPLE, PERCENTILES, AgeLimits, band_indices, fit_limits
from ai.reference.zones import CohortSummary, HealthyEye, count_people

STEP_MM = 0.1  # between points; about the distance between a dense cube's B-scans
_RECIPE = FShapeRecipe(registration=Registration.LAYERS)


@dataclass(frozen=True)
class MapReference:
    """An atlas of healthy eyes, and at each point the limits of GCIPL less the template's."""

    region: Region
    recipe: FShapeRecipe
    template: FShape
    limits: AgeLimits
    cohort: CohortSummary

    def deviation(self, eye: EyeMaps, age: float) -> DeviationMap | None:
        """Register an eye, and rank each point.

        Return None if the atlas lacks this age, or the eye lacks its region or a known direction.
        """
        limits = self.limits.at(age)
        median = limits[PERCENTILES.index(50)]
        if np.isnan(median).any() or not _fits(self.region, eye):
            return None
        shape = self.region.fshape(eye, Layer.GCIPL)
        points, thinning = LayerMatcher(self.template, self.recipe).match(shape)
        um, triangles = -thinning, self.template.triangles.numpy()
        return DeviationMap(points, triangles, um - median, band_indices(um, limits))


def fit_map(
    cubes: Sequence[tuple[HealthyEye, EyeMaps]],
    checkpoints: Checkpoints,
    advance: OnProgress = lambda _: None,
) -> MapReference | None:
    """Fit an atlas and its limits to the cubes that say which end is superior, and that cover their
    common region. Return None if those are of fewer than `MIN_PEOPLE`.
    """
    oriented = [(eye, maps) for eye, maps in cubes if maps.frame.raster.knows_up]
    if count_people([eye for eye, _ in oriented]) < MIN_PEOPLE:
        return None
    region = common_region([maps for _, maps in oriented], symmetric=False)
    region = region.model_copy(update={"step_mm": STEP_MM})
    covering = [(eye, maps) for eye, maps in oriented if _fits(region, maps)]
    if count_people(eyes := [eye for eye, _ in covering]) < MIN_PEOPLE:
        return None
    members = [CohortEye("", eye.person, False, "", maps) for eye, maps in covering]
    cohort = Cohort(members, region, Layer.GCIPL, _RECIPE, checkpoints)
    atlas = cohort.register(None, advance)
    limits = fit_limits(-atlas.residuals, [e.age for e in eyes], [e.person for e in eyes])
    summary = CohortSummary.of(eyes, limits)
    return MapReference(region, cohort.recipe, atlas.template, limits, summary)


def _fits(region: Region, eye: EyeMaps) -> bool:
    return eye.frame.raster.knows_up and region.is_covered_by(eye)
