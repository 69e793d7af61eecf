"""Residuals against an atlas, through PCA, into a linear SVM."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ai.fshape.mesh import FShape
from ai.fshape.registration import estimate_atlas, register

# The paper keeps ten components of 54 eyes. A small cohort supports fewer, and a soft margin.
EXPLAINED_VARIANCE = 0.9
MOST_COMPONENTS = 10
SVM_C = 1.0


@dataclass(frozen=True)
class Classifier:
    template: FShape
    mean: NDArray[np.float64]  # (vertices,)
    components: NDArray[np.float64]  # (k, vertices)
    weights: NDArray[np.float64]  # (k,)
    intercept: float

    def score(self, eye: FShape) -> float:
        """The SVM's decision value. Above 0, the eye is nearer the MS group."""
        residual = register(self.template, eye).numpy()
        return float(self.weights @ self.components @ (residual - self.mean) + self.intercept)


def fit_classifier(eyes: list[FShape], has_ms: NDArray[np.bool_]) -> Classifier:
    from sklearn.decomposition import PCA  # only fitting pays for this import
    from sklearn.svm import SVC

    template = estimate_atlas(eyes)
    # Registered again, to the finished template, exactly as a new eye will be.
    residuals = np.stack([register(template, eye).numpy() for eye in eyes])
    pca = PCA(EXPLAINED_VARIANCE, svd_solver="full").fit(residuals)
    # One scale for all components: whitening would give noise the weight of the main pattern.
    components = pca.components_[:MOST_COMPONENTS] / np.sqrt(pca.explained_variance_[0])
    svm = SVC(kernel="linear", C=SVM_C, class_weight="balanced")
    svm.fit((residuals - pca.mean_) @ components.T, has_ms)
    return Classifier(template, pca.mean_, components, svm.coef_[0], float(svm.intercept_[0]))
