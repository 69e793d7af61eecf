"""What a classifier is worth on people that it has not seen."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

from ai.fshape.classifier import fit_classifier
from ai.fshape.mesh import FShape
from ai.models.cards import CrossValidation

FOLDS = 5
_BOOTSTRAPS = 1000
_WRONG_CALLS = 0.1  # of either group, at most, in cross-validation


def cross_validate(
    eyes: list[FShape],
    people: list[str],
    has_ms: NDArray[np.bool_],
    on_fold: Callable[[], None] = lambda: None,
) -> CrossValidation:
    """Atlas, PCA and SVM are fitted inside each fold, and a person's eyes stay together."""
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    scores = np.zeros(len(eyes))
    for _, held_out in StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(
        first, has_ms[first]
    ):
        is_test = np.isin(person, held_out)
        fold = fit_classifier([eyes[i] for i in np.flatnonzero(~is_test)], has_ms[~is_test])
        scores[is_test] = [fold.score(eyes[i]) for i in np.flatnonzero(is_test)]
        on_fold()
    thinness = [-float(eye.signal.mean()) for eye in eyes]
    return CrossValidation(
        method=f"{FOLDS}-fold cross-validation by person",
        healthy_people=int((~has_ms[first]).sum()),
        ms_people=int(has_ms[first].sum()),
        auc=round(float(roc_auc_score(has_ms, scores)), 2),
        auc_interval=_auc_interval(scores, has_ms, person),
        sensitivity=round(float((scores[has_ms] > 0).mean()), 2),
        specificity=round(float((scores[~has_ms] <= 0).mean()), 2),
        mean_gcipl_auc=round(float(roc_auc_score(has_ms, thinness)), 2),
        present_above=round(max(0, float(np.quantile(scores[~has_ms], 1 - _WRONG_CALLS))), 2),
        not_found_below=round(min(0, float(np.quantile(scores[has_ms], _WRONG_CALLS))), 2),
    )


def _auc_interval(
    scores: NDArray[np.float64], has_ms: NDArray[np.bool_], person: NDArray[np.intp]
) -> tuple[float, float]:
    """95%, by drawing people again within each group."""
    rng = np.random.default_rng(0)
    groups = [np.unique(person[has_ms == label]) for label in (False, True)]
    aucs = []
    for _ in range(_BOOTSTRAPS):
        drawn = np.concatenate([rng.choice(group, len(group)) for group in groups])
        times = np.bincount(drawn, minlength=person.max() + 1)[person]
        aucs.append(roc_auc_score(has_ms, scores, sample_weight=times))
    low, high = np.percentile(aucs, [2.5, 97.5])
    return round(float(low), 2), round(float(high), 2)
