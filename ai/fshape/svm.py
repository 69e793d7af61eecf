"""A support vector machine as plain arrays, so that a stored one needs no pickle."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Features = NDArray[np.float64]  # (eyes, k)


class SvmSettings(BaseModel, frozen=True):
    """Named as scikit-learn names them."""

    kernel: Literal["linear", "rbf", "poly", "sigmoid"] = "linear"
    C: float = 1
    gamma: float = 1
    coef0: float = 0
    degree: int = 3

    def __str__(self) -> str:
        gamma = "" if self.kernel == "linear" else f", gamma {self.gamma:g}"
        return f"{self.kernel}, C {self.C:g}{gamma}"

    def between(self, a: Features, b: Features) -> NDArray[np.float64]:
        match self.kernel:
            case "linear":
                return a @ b.T
            case "rbf":
                return np.asarray(np.exp(-self.gamma * np.square(a[:, None] - b).sum(2)))
            case "poly":
                return (self.gamma * a @ b.T + self.coef0) ** self.degree
            case "sigmoid":
                return np.tanh(self.gamma * a @ b.T + self.coef0)


@dataclass(frozen=True)
class Svm:
    settings: SvmSettings
    support: Features
    weights: NDArray[np.float64]
    intercept: float

    def decide(self, features: Features) -> NDArray[np.float64]:
        """Above 0, an eye is nearer the MS group."""
        return self.settings.between(features, self.support) @ self.weights + self.intercept
