"""A support vector machine as plain arrays, so that a stored one needs no pickle."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.fshape.recipe import SvmSettings

Features = NDArray[np.float64]  # (eyes, k)


@dataclass(frozen=True)
class Svm:
    """A fitted SVM: its support vectors, their dual coefficients (`weights`) and the intercept."""

    settings: SvmSettings
    support: Features
    weights: NDArray[np.float64]
    intercept: float

    def decide(self, features: Features) -> NDArray[np.float64]:
        """The decision function's value for each eye. Above 0, the eye is nearer the MS group."""
        return _kernel(self.settings, features, self.support) @ self.weights + self.intercept


def _kernel(settings: SvmSettings, a: Features, b: Features) -> NDArray[np.float64]:
    match settings.kernel:
        case "linear":
            return a @ b.T
        case "rbf":
            squares = np.square(a).sum(1)[:, None] - 2 * a @ b.T + np.square(b).sum(1)
            return np.asarray(np.exp(-settings.gamma * squares))
        case "poly":
            return (settings.gamma * a @ b.T + settings.coef0) ** settings.degree
        case "sigmoid":
            return np.tanh(settings.gamma * a @ b.T + settings.coef0)
