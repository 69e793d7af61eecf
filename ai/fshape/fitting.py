"""Fit a decision rule to labelled eyes: choose the focus, run PCA, and grid-search an SVM."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from ai.fshape.age import AgeTrend, adjust_for_age
from ai.fshape.classifier import DecisionRule
from ai.fshape.focus import Focus, choose_focus
from ai.fshape.groups import Groups
from ai.fshape.recipe import SvmSettings
from ai.fshape.svm import Features, Svm

# The SVM search grid, simplest first. It assumes that the first feature has variance 1.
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
_MAX_LEAVE_ONE_OUT, _INNER_FOLDS = 60, 10
_MIN_VARIANCE_SHARE = 0.001  # that a PCA component must explain to be kept


@dataclass(frozen=True)
class FittedRule:
    """A fitted decision rule, with the focus and the PCA variances that reports show."""

    rule: DecisionRule
    focus: Focus
    variances: NDArray[np.float64]  # the variance that each PCA component explains

    def __str__(self) -> str:
        (width, height), (hole_width, hole_height) = self.focus.outer_mm, self.focus.hole_mm
        hole = f" without {hole_width:g} x {min(hole_height, height):g}" if hole_width else ""
        count, svm = len(self.rule.components), self.rule.svm.settings
        trend = self.rule.age_trend
        age = (
            f"; a healthy eye's score changes by {trend.score_per_year:+.3f} a year"
            if trend
            else ""
        )
        return f"focus {width:g} x {height:g} mm{hole}; components {count}; {svm}{age}"


def fit_on_maps(points: NDArray[np.float64], maps: Features, groups: Groups) -> FittedRule:
    """Fit a decision rule to maps of shape (eyes, vertices), using only the chosen focus."""
    focus = choose_focus(points, maps, groups.has_ms)
    pca = PCA(svd_solver="full").fit(maps * focus.contains(points))
    rule = _fit(maps, pca, elbow(pca.explained_variance_), groups)
    return FittedRule(rule, focus, pca.explained_variance_)


def fit_on_sectors(means: Features, groups: Groups) -> DecisionRule:
    """Fit a decision rule to ETDRS sector means. As in the paper, every component is kept."""
    pca = PCA(svd_solver="full").fit(means)
    return _fit(means, pca, pca.n_components_, groups)


def elbow(variances: NDArray[np.float64]) -> int:
    """The number of PCA components to keep: those before the cumulative scree plot goes flat.

    Focal loss lies in minor components, far below overall thickness, so the cut is a late one.
    """
    return max(1, int(np.sum(variances > _MIN_VARIANCE_SHARE * variances.sum())))


def _fit(values: Features, pca: PCA, count: int, groups: Groups) -> DecisionRule:
    # One scale for all components: whitening would give noise the weight of the main pattern.
    components = pca.components_[:count] / max(np.sqrt(pca.explained_variance_[0]), 1e-6)
    mean = values.mean(0)
    features = (values - mean) @ components.T
    svm = fit_svm(features, groups.has_ms, search_svm(features, groups))
    trend = _fit_age_trend(features, groups, svm.settings)
    # Scale the training scores to an SD of 1, whatever the kernel and C, so that thresholds found
    # in the folds also apply to the final model.
    spread = float(adjust_for_age(svm.decide(features), trend, groups.age).std()) or 1.0
    svm = replace(svm, weights=svm.weights / spread, intercept=svm.intercept / spread)
    if trend:
        trend = trend.model_copy(update={"score_per_year": trend.score_per_year / spread})
    return DecisionRule(mean, components, svm, float(np.linalg.norm(features, axis=1).max()), trend)


def _fit_age_trend(features: Features, groups: Groups, settings: SvmSettings) -> AgeTrend | None:
    if groups.age is None:
        return None
    scores = np.zeros(len(features))
    for test, svm in _inner_fits(features, groups, settings):
        scores[test] = svm.decide(features[test]) - svm.intercept  # it jumps from fit to fit
    return AgeTrend.fit(scores, groups)


def _inner_fits(
    features: Features, groups: Groups, settings: SvmSettings
) -> Iterator[tuple[NDArray[np.bool_], Svm]]:
    """Leave out each person in turn, or in a large cohort each of ten folds, and fit the rest."""
    fold = groups.person if groups.people <= _MAX_LEAVE_ONE_OUT else groups.folds(_INNER_FOLDS)
    for test in (fold == k for k in np.unique(fold)):
        yield test, fit_svm(features[~test], groups.has_ms[~test], settings)


def search_svm(features: Features, groups: Groups) -> SvmSettings:
    """Choose the simplest SVM whose balanced accuracy is within a standard error of the best.

    In a small cohort the very best is mostly the luckiest. With ages only linear SVMs are tried,
    since a curved one would bend the score's trend with age.
    """
    grid = [each for each in GRID if groups.age is None or each.kernel == "linear"]
    accuracies = []
    for settings in grid:
        correct = np.zeros(len(features), bool)
        for test, svm in _inner_fits(features, groups, settings):
            correct[test] = (svm.decide(features[test]) > 0) == groups.has_ms[test]
        accuracies.append((correct[groups.has_ms].mean() + correct[~groups.has_ms].mean()) / 2)
    best = max(accuracies)
    cutoff = best - np.sqrt(best * (1 - best) / groups.people)
    return next(each for each, got in zip(grid, accuracies, strict=True) if got >= cutoff)


def fit_svm(features: Features, has_ms: NDArray[np.bool_], settings: SvmSettings) -> Svm:
    """Fit an SVM with balanced class weights, and return it as plain arrays."""
    # As class_weight="balanced", whose checks take longer than the fit. So do those skipped here.
    weights = len(has_ms) / (2 * np.where(has_ms, has_ms.sum(), (~has_ms).sum()))
    with config_context(skip_parameter_validation=True, assume_finite=True):
        svc = SVC(**settings.model_dump()).fit(features, has_ms, weights)
    svm = Svm(settings, svc.support_vectors_, svc.dual_coef_[0], float(svc.intercept_[0]))
    if not np.isclose(np.abs(svm.weights).sum(), settings.C * len(features)):
        return svm
    # With every eye inside the margin, a range of intercepts is optimal. By rounding, libsvm can
    # take one end of it, which puts both groups on one side of 0. Take the middle.
    scores = svm.decide(features)
    middle = float(scores[has_ms].max() + scores[~has_ms].min()) / 2
    return replace(svm, intercept=svm.intercept - middle)
