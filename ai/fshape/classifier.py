"""The fitted MS classifier: an eye's residual against the atlas goes through PCA into an SVM."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.fshape.age import AgeTrend, adjust_for_age
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.recipe import FShapeRecipe, Registration
from ai.fshape.region import Region
from ai.fshape.registration import register
from ai.fshape.shape import FShape
from ai.fshape.svm import Features, Svm
from ai.network.hardware import one_thread

_OUTLIER_FACTOR = 1.25


@dataclass(frozen=True)
class DecisionRule:
    """A PCA projection and an SVM, which turn an eye's values, such as residuals, into a score."""

    mean: NDArray[np.float64]  # (values,)
    components: NDArray[np.float64]  # (k, values)
    svm: Svm
    reach: float  # the largest distance of a training eye from the mean, in PCA space
    age_trend: AgeTrend | None = None

    def scores(
        self, values: NDArray[np.float64], age: NDArray[np.float64] | float | None = None
    ) -> NDArray[np.float64]:
        """Score each eye. A rule that has an age trend needs their ages, in years."""
        return adjust_for_age(self.svm.decide(self._features(values)), self.age_trend, age)

    def is_outlier(self, values: NDArray[np.float64]) -> bool:
        """Whether an eye is too far from the training eyes to score. Never so for a linear SVM.

        Beyond the training data a curved boundary can turn back, and call the thinnest eye healthy.
        """
        far = np.linalg.norm(self._features(values)) > _OUTLIER_FACTOR * self.reach
        return bool(far and self.svm.settings.kernel != "linear")

    def _features(self, values: NDArray[np.float64]) -> Features:
        return (np.atleast_2d(values) - self.mean) @ self.components.T


@dataclass(frozen=True)
class Classifier:
    """All that is needed to score an eye: the region, the atlas template and the decision rule."""

    region: Region
    layer: Layer
    template: FShape
    recipe: FShapeRecipe
    rule: DecisionRule

    @one_thread()
    def residual(self, eye: EyeMaps) -> NDArray[np.float64]:
        """Register an eye to the template, and return its thinning at each vertex, in µm.

        This runs on the CPU, where the result is reproducible and one eye is quick.
        """
        by_layers = self.recipe.registration == Registration.LAYERS
        shape = self.region.fshape(eye, self.layer, with_grids=by_layers)
        return register(self.template, shape, self.recipe, torch.device("cpu"))
