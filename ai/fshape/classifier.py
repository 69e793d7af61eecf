"""Residuals against an atlas, through PCA, into an SVM."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from ai.core.anatomy import Layer
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.recipe import FShapeRecipe
from ai.fshape.region import Region
from ai.fshape.registration import register
from ai.fshape.shape import FShape
from ai.fshape.svm import Features, Svm

_BEYOND = 1.25


@dataclass(frozen=True)
class Rule:
    """From each eye's values to its score."""

    mean: NDArray[np.float64]  # (values,)
    components: NDArray[np.float64]  # (k, values)
    svm: Svm
    reach: float  # the distance of the farthest eye that it was fitted on, in its components

    def scores(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return self.svm.decide(self._features(values))

    def is_lost(self, values: NDArray[np.float64]) -> bool:
        """Beyond its cohort a curved boundary can turn back, and call the thinnest eye healthy."""
        far = np.linalg.norm(self._features(values)) > _BEYOND * self.reach
        return bool(far and self.svm.settings.kernel != "linear")

    def _features(self, values: NDArray[np.float64]) -> Features:
        return (np.atleast_2d(values) - self.mean) @ self.components.T


@dataclass(frozen=True)
class Classifier:
    region: Region
    layer: Layer
    template: FShape
    recipe: FShapeRecipe
    rule: Rule

    def residual(self, eye: EyeMaps) -> NDArray[np.float64]:
        """On the processor: one eye is small work, and there it always comes out the same."""
        shape = self.region.fshape(eye, self.layer)
        return register(self.template, shape, self.recipe, torch.device("cpu"))
