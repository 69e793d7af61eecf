"""Accuracy with intervals, from held-out scores. Every interval counts people, not eyes."""

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from ai.fshape.groups import Groups
from ai.fshape.metrics import CrossValidation, Estimate, Figures, Method

Scores = NDArray[np.float64]
_Z = 1.959964
_BOOTSTRAPS = 2000
_WRONG_CALLS = 0.1  # of either group, at most, in cross-validation


def summarize(scores: dict[Method, Scores], groups: Groups, method: str) -> CrossValidation:
    table = {name: figures(each, groups) for name, each in scores.items()}
    for name in table.keys() - {Method.FSHAPE}:
        gain = auc_gain(scores[Method.FSHAPE], scores[name], groups)
        table[name] = table[name].model_copy(update={"auc_gain": gain})
    own, has_ms = table[Method.FSHAPE], groups.person_has_ms
    by_person = groups.by_person(scores[Method.FSHAPE])
    mirrored = _supported_threshold(-by_person, ~has_ms)
    return CrossValidation(
        method=method,
        healthy_people=int((~has_ms).sum()),
        ms_people=int(has_ms.sum()),
        auc=own.auc.value,
        auc_interval=(own.auc.low, own.auc.high),
        sensitivity=own.sensitivity.value,
        specificity=own.specificity.value,
        mean_gcipl_auc=table[Method.MEAN_GCIPL].auc.value,
        present_above=_supported_threshold(by_person, has_ms),
        not_found_below=None if mirrored is None else 0 - mirrored,
        figures=table,
    )


def figures(scores: Scores, groups: Groups) -> Figures:
    called, has_ms = scores > 0, groups.has_ms
    right = called == has_ms

    def share_right(among: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Wilson's interval, which unlike a bootstrap does not shrink to nothing at 100%."""
        p, n = right[among].mean(), len(np.unique(groups.person[among]))
        half = _Z * np.sqrt(p * (1 - p) / n + (_Z / 2 / n) ** 2)
        return np.array([p, *(p + _Z**2 / 2 / n + np.array([-half, half])) / (1 + _Z**2 / n)])

    overlap = share_right(called | has_ms)
    return Figures(
        accuracy=_estimate(*share_right(np.ones_like(called))),
        sensitivity=_estimate(*share_right(has_ms)),
        specificity=_estimate(*share_right(~has_ms)),
        precision=_estimate(*share_right(called)) if called.any() else None,
        f1=_estimate(*2 * overlap / (1 + overlap)),
        auc=_auc_with_interval(auc(scores, has_ms), groups.person_has_ms),
    )


def auc(scores: Scores, has_ms: NDArray[np.bool_]) -> float:
    return float(_wins(scores, has_ms).mean())


def auc_gain(scores: Scores, baseline: Scores, groups: Groups) -> Estimate:
    """By drawing people again within each group, the same ones for both methods."""
    gains = _wins(scores, groups.has_ms) - _wins(baseline, groups.has_ms)
    rng, times = np.random.default_rng(0), []
    for group in (groups[groups.has_ms], groups[~groups.has_ms]):
        count = group.people
        times.append(
            rng.multinomial(count, np.full(count, 1 / count), _BOOTSTRAPS)[:, group.person]
        )
    ms, healthy = times
    drawn = ((ms @ gains) * healthy).sum(1) / ms.sum(1) / healthy.sum(1)
    return _estimate(gains.mean(), *np.percentile(drawn, [2.5, 97.5]))


def _wins(scores: Scores, has_ms: NDArray[np.bool_]) -> NDArray[np.float64]:
    """For each eye with MS against each healthy one: 1 if it scores higher, and a half if level."""
    return np.asarray((np.sign(scores[has_ms, None] - scores[~has_ms]) + 1) / 2)


def _auc_with_interval(found: float, has_ms: NDArray[np.bool_]) -> Estimate:
    """Newcombe's: the true values that Hanley and McNeil's variance leaves within reach."""
    m, n = int(has_ms.sum()), int((~has_ms).sum())

    def excess(true: float) -> float:
        others = ((m + n) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        return (found - true) ** 2 - _Z**2 * true * (1 - true) * (1 + others) / (m * n)

    inside = float(np.clip(found, 1e-9, 1 - 1e-9))
    low, high = (
        end if found == end else optimize.brentq(excess, end, inside) for end in (0.0, 1.0)
    )
    return _estimate(found, low, high)


def _supported_threshold(scores: Scores, is_meant: NDArray[np.bool_]) -> float | None:
    """Above 0 and nine in ten of the other group; None unless this group passes it more often."""
    threshold = round(max(0, float(np.quantile(scores[~is_meant], 1 - _WRONG_CALLS))), 2)
    above = scores > threshold
    table = np.array([[sum(above[group]), sum(~above[group])] for group in (is_meant, ~is_meant)])
    return threshold if stats.fisher_exact(table, alternative="greater").pvalue < 0.05 else None


def _estimate(value: float, low: float, high: float) -> Estimate:
    value, low, high = (round(float(each), 2) + 0.0 for each in (value, low, high))  # no -0.0
    return Estimate(value=value, low=low, high=high)
