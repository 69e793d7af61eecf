"""The MS classifier's folds, SVM, metrics, confidence intervals and outcomes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import f1_score, precision_score, roc_auc_score
from sklearn.svm import SVC

from ai.analyses.ms_score import classify_score
from ai.core.findings import MsOutcome
from ai.fshape.fitting import GRID, elbow, fit_on_sectors, fit_svm, search_svm
from ai.fshape.group_tests import Contrast
from ai.fshape.groups import Groups
from ai.fshape.intervals import auc_gain, compute_metrics, summarize
from ai.fshape.metrics import Method
from ai.fshape.recipe import SvmSettings

HAS_MS = np.arange(30) % 2 == 1
GROUPS = Groups(np.arange(30), HAS_MS)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def summary(scores):
    return summarize({Method.FSHAPE: scores, Method.MEAN_GCIPL: scores}, GROUPS, "a test")


@given(st.lists(st.integers(1, 3), min_size=10, max_size=25))
def test_folds_never_split_a_person_and_hold_both_groups(eyes_each):
    person = np.repeat(np.arange(len(eyes_each)), eyes_each)
    groups = Groups(person, person % 2 == 1)
    folds = groups.folds()
    shuffled = groups.shuffled(folds, np.random.default_rng(0))
    for k in range(groups.people):
        assert len(set(folds[person == k])) == len(set(shuffled.has_ms[person == k])) == 1
    for labels in (groups.has_ms, shuffled.has_ms):
        assert all(set(labels[folds == fold]) == {False, True} for fold in range(5))


@pytest.mark.parametrize("settings", GRID[::5], ids=str)
def test_a_stored_svm_decides_as_scikit_learn_does(settings):
    features, new = noise(30, 3) + HAS_MS[:, None], noise(5, 3, seed=1)
    theirs = SVC(**settings.model_dump(), class_weight="balanced").fit(features, HAS_MS)
    ours = fit_svm(features, HAS_MS, settings)
    assert ours.decide(new) == pytest.approx(theirs.decision_function(new))


def test_the_grid_search_prefers_a_linear_kernel_unless_another_is_clearly_better():
    assert {each.kernel for each in GRID} == {"linear", "rbf", "poly", "sigmoid"}
    assert search_svm(noise(30, 2) + 2 * HAS_MS[:, None], GROUPS).kernel == "linear"
    ring = noise(30, 2) / np.linalg.norm(noise(30, 2), axis=1, keepdims=True)
    assert search_svm(ring * (0.3 + 2 * HAS_MS[:, None]), GROUPS).kernel != "linear"


def test_a_nonlinear_classifier_detects_an_out_of_distribution_eye():
    ring = noise(30, 2) / np.linalg.norm(noise(30, 2), axis=1, keepdims=True)
    rule = fit_on_sectors(ring * (0.3 + 2 * HAS_MS[:, None]), GROUPS)
    assert not rule.is_outlier(np.array([2.3, 0]))
    assert rule.is_outlier(np.array([9.0, 0]))


def test_scores_have_unit_variance_whatever_the_class_separation():
    for gap in (0.5, 5):
        values = noise(30, 2) + gap * HAS_MS[:, None]
        assert fit_on_sectors(values, GROUPS).scores(values).std() == pytest.approx(1)


def test_the_scree_is_cut_where_it_flattens():
    assert elbow(np.array([50, 30, 12, *[0.05] * 20])) == 3


def test_metrics_agree_with_scikit_learn_and_scipy():
    scores = noise(30) + HAS_MS - 0.4
    found, called = compute_metrics(scores, GROUPS), scores > 0
    assert found.auc.value == round(roc_auc_score(HAS_MS, scores), 2)
    assert found.f1.value == round(f1_score(HAS_MS, called), 2)
    assert found.precision.value == round(precision_score(HAS_MS, called), 2)
    wilson = stats.binomtest(int(called[HAS_MS].sum()), 15).proportion_ci(method="wilson")
    assert (found.sensitivity.low, found.sensitivity.high) == pytest.approx(wilson, abs=0.006)


def test_the_auc_interval_has_95_percent_coverage():
    true = stats.norm.cdf(1 / np.sqrt(2))
    found = [compute_metrics(noise(30, seed=k) + HAS_MS, GROUPS).auc for k in range(300)]
    assert 0.92 <= np.mean([each.low <= true <= each.high for each in found]) <= 0.99


def test_a_perfect_small_cohort_still_has_an_interval_and_more_eyes_do_not_narrow_it():
    once = compute_metrics(HAS_MS - 0.5, GROUPS)
    assert (once.auc.high, once.specificity.high) == (1, 1)
    assert max(once.auc.low, once.specificity.low, once.f1.low) < 0.9
    twice = Groups(np.repeat(GROUPS.person, 2), np.repeat(HAS_MS, 2))
    assert compute_metrics(twice.has_ms - 0.5, twice) == once


def test_the_auc_gain_interval_excludes_zero_only_for_a_real_gain():
    weak, strong = noise(30), noise(30) + 3 * HAS_MS
    assert auc_gain(strong, weak, GROUPS).low > 0
    gain = auc_gain(weak, noise(30, seed=1), GROUPS)
    assert gain.low < 0 < gain.high


def test_pointwise_tests_find_a_patch_and_are_corrected_elsewhere():
    maps = noise(30, 2000)
    plain, corrected = Contrast.of(maps, GROUPS).shares()
    assert (plain, corrected) == (pytest.approx(0.05, abs=0.015), 0)
    maps[HAS_MS, :200] -= 3
    contrast = Contrast.of(maps, GROUPS)
    assert contrast.shares()[1] == pytest.approx(0.1, abs=0.01)
    assert contrast.difference()[:200].mean() == pytest.approx(-3, abs=0.1)


def test_an_ms_outcome_is_indeterminate_unless_cross_validation_supports_it():
    measured = summary(HAS_MS - 0.5).model_copy(
        update={"auc_interval": (0.6, 0.9), "present_above": 0.8, "not_found_below": -0.5}
    )
    assert [classify_score(score, measured)[0] for score in (0.9, 0.3, -0.6)] == [
        MsOutcome.PATTERN_PRESENT, MsOutcome.INDETERMINATE, MsOutcome.PATTERN_NOT_FOUND,
    ]  # fmt: skip
    chance = measured.model_copy(update={"auc_interval": (0.45, 0.9)})
    assert classify_score(5, chance)[0] == MsOutcome.INDETERMINATE


def test_a_score_where_both_groups_overlap_is_indeterminate():
    scores = np.linspace(-2, -0.1, 30)
    scores[np.flatnonzero(HAS_MS)[4:]] += 3  # and four with MS look wholly healthy
    measured = summary(scores)
    assert measured.beats_chance()
    assert classify_score(2, measured)[0] == MsOutcome.PATTERN_PRESENT
    assert classify_score(-5, measured) == (
        MsOutcome.INDETERMINATE,
        "The model's cross-validation supports a call only for scores above +0.00.",
    )


def test_a_weak_svm_puts_zero_between_the_groups_whatever_their_sizes():
    weak = SvmSettings(kernel="rbf", C=0.1, gamma=0.1)
    for count in range(24, 34):
        has_ms = np.arange(count) >= 12
        features = noise(count, 2, seed=count) * 0.7 + has_ms[:, None] * 0.7
        scores = fit_svm(features, has_ms, weak).decide(features)
        assert scores[~has_ms].mean() < 0 < scores[has_ms].mean(), count
