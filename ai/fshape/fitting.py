"""Fit a rule to labelled eyes: the focus, PCA to the scree's elbow, and a searched SVM."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from ai.fshape.classifier import Rule
from ai.fshape.focus import Focus, choose_focus
from ai.fshape.groups import Groups
from ai.fshape.recipe import SvmSettings
from ai.fshape.svm import Features, Svm

# The simplest first. Features are scaled so that the first has variance 1.
_COSTS = (1, 10, 0.1, 100)
GRID = (
    *(SvmSettings(C=cost) for cost in _COSTS),
    *(
        SvmSettings(kernel=kernel, C=cost, gamma=gamma, coef0=float(kernel == "poly"))
        for kernel in ("rbf", "poly", "sigmoid")
        for gamma in (0.1, 1)
        for cost in _COSTS
    ),
)
_MOST_LEFT_OUT_SINGLY, _INNER_FOLDS = 60, 10
_FLAT = 0.001  # of all the variance, added by one component


@dataclass(frozen=True)
class Fitted:
    rule: Rule
    focus: Focus
    variances: NDArray[np.float64]  # the scree

    def __str__(self) -> str:
        (width, height), (hole_width, hole_height) = self.focus.outer_mm, self.focus.hole_mm
        hole = f" without {hole_width:g} x {min(hole_height, height):g}" if hole_width else ""
        count, svm = len(self.rule.components), self.rule.svm.settings
        return f"focus {width:g} x {height:g} mm{hole}; components {count}; {svm}"


def fit_on_maps(points: NDArray[np.float64], maps: NDArray[np.float64], groups: Groups) -> Fitted:
    focus = choose_focus(points, maps, groups.has_ms)
    pca = PCA(svd_solver="full").fit(maps * focus.holds(points))
    rule = _fit(maps, pca, elbow(pca.explained_variance_), groups)
    return Fitted(rule, focus, pca.explained_variance_)


def fit_on_sectors(means: NDArray[np.float64], groups: Groups) -> Rule:
    """As in the paper, nine numbers need no reduction."""
    pca = PCA(svd_solver="full").fit(means)
    return _fit(means, pca, pca.n_components_, groups)


def elbow(variances: NDArray[np.float64]) -> int:
    """Where the cumulative scree is flat. Focal loss lies far down it, below overall thickness."""
    return max(1, int(np.sum(variances > _FLAT * variances.sum())))


def _fit(values: NDArray[np.float64], pca: PCA, count: int, groups: Groups) -> Rule:
    # One scale for all components: whitening would give noise the weight of the main pattern.
    components = pca.components_[:count] / max(np.sqrt(pca.explained_variance_[0]), 1e-6)
    mean = values.mean(0)
    features = (values - mean) @ components.T
    svm = fit_svm(features, groups.has_ms, search(features, groups))
    # In SDs of its cohort's scores, whatever the kernel and C. Otherwise thresholds found in the
    # folds would mean nothing to the final model.
    spread = float(svm.decide(features).std()) or 1.0
    svm = replace(svm, weights=svm.weights / spread, intercept=svm.intercept / spread)
    return Rule(mean, components, svm, float(np.linalg.norm(features, axis=1).max()))


def search(features: Features, groups: Groups) -> SvmSettings:
    """The simplest settings whose balanced accuracy is within a standard error of the best.

    In a small cohort the very best is mostly the luckiest. Each person is left out in turn.
    """
    few = groups.people <= _MOST_LEFT_OUT_SINGLY
    fold = groups.person if few else groups.folds(_INNER_FOLDS)
    accuracies = []
    for settings in GRID:
        right = np.zeros(len(features), bool)
        for out in (fold == k for k in np.unique(fold)):
            svm = fit_svm(features[~out], groups.has_ms[~out], settings)
            right[out] = (svm.decide(features[out]) > 0) == groups.has_ms[out]
        accuracies.append((right[groups.has_ms].mean() + right[~groups.has_ms].mean()) / 2)
    best = max(accuracies)
    enough = best - np.sqrt(best * (1 - best) / groups.people)
    return next(each for each, got in zip(GRID, accuracies, strict=True) if got >= enough)


def fit_svm(features: Features, has_ms: NDArray[np.bool_], settings: SvmSettings) -> Svm:
    svc = SVC(**settings.model_dump(), class_weight="balanced")
    with config_context(skip_parameter_validation=True):  # which takes longer than the fit
        svc.fit(features, has_ms)
    return Svm(settings, svc.support_vectors_, svc.dual_coef_[0], float(svc.intercept_[0]))
