"""The adjustment for age, on simulated eyes."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ai.analyses.ms_score import classify_score, score_eye
from ai.core.findings import MsOutcome
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.fshape import fitting
from ai.fshape.age import AgeTrend
from ai.fshape.cohort import AtlasResiduals, Cohort, CohortEye
from ai.fshape.cross_validation import Baselines, CrossValidator
from ai.fshape.evaluation import Evaluation
from ai.fshape.eye_maps import EyeMaps, NotAssessableError
from ai.fshape.fitting import fit_on_maps
from ai.fshape.groups import Groups
from ai.fshape.intervals import summarize
from ai.fshape.metrics import Method
from ai.models.cards import ClassifierCard
from ai.models.classifier_folder import load_classifier, save_classifier
from tests.support.eyes import STRIP, eye


@pytest.fixture(autouse=True)
def one_svm(monkeypatch):
    monkeypatch.setattr(fitting, "GRID", fitting.GRID[:1])


@pytest.fixture
def unregistered(monkeypatch):
    """Replace registration, which uses neither label nor age, by subtraction."""
    monkeypatch.setattr(
        Cohort, "register", lambda self, *_: AtlasResiduals(None, -self.thickness(self.layer))
    )


def aged_eye(age, own=1.0):
    """GCIPL thins with age, and faster on the nasal side."""
    return eye(lambda x, y: own - 0.006 * (age - 45) * (1 + x / 4))


def aging_cohort(people=40, ms_thinning=0.0):
    """Every second person has MS, and that group is 20 years older."""
    rng, eyes = np.random.default_rng(0), []
    for k, age in enumerate(np.linspace(20, 60, people) + 20 * (np.arange(people) % 2)):
        maps = aged_eye(age, rng.normal(1 - ms_thinning * (k % 2), 0.02))
        eyes.append(CohortEye(f"{k}.dcm", f"p{k}", bool(k % 2), "heidelberg", maps, float(age)))
    return Cohort(eyes, STRIP)


@pytest.mark.usefixtures("unregistered")
def test_a_cohort_that_differs_by_age_alone_is_separated_only_while_an_age_is_missing(tmp_path):
    aged = aging_cohort()
    validated = CrossValidator(aged)
    evaluation = Evaluation(validated, aged.register(None), [])
    accuracy = evaluation.accuracy
    assert all(each.auc.low < 0.5 < each.auc.high for each in accuracy.figures.values())
    assert (accuracy.age.auc.value, accuracy.age.healthy_mean) == (0.89, 39.5)
    assert f"Age alone separates the groups: its AUC is {accuracy.age.auc}" in evaluation.text()
    written = json.loads(evaluation.write_json(tmp_path).read_text())
    assert written["accuracy"]["age"]["auc"] == accuracy.age.auc.model_dump()
    assert written["eyes"][0]["age"] == 20

    partly = replace(aged, eyes=[replace(aged.eyes[0], age=None), *aged.eyes[1:]])
    unadjusted = CrossValidator(partly).accuracy()
    assert all(each.auc.low > 0.6 for each in unadjusted.figures.values())
    assert "not adjusted for age: 1 of the eyes had none" in unadjusted.text()


@pytest.mark.usefixtures("unregistered")
def test_thinning_beyond_age_is_still_found():
    accuracy = CrossValidator(aging_cohort(ms_thinning=0.1)).accuracy()
    assert min(accuracy.auc, accuracy.sensitivity, accuracy.specificity) >= 0.9
    assert accuracy.age.matched_auc.low > 0.5
    assert classify_score(2, accuracy)[0] == MsOutcome.PATTERN_PRESENT


def test_a_test_eyes_age_affects_no_other_eyes_score():
    aged = aging_cohort(12)
    is_test, baselines = aged.groups.folds() == 0, Baselines(aged)
    older = aged.groups.age + 30 * (np.arange(12) == np.flatnonzero(is_test)[0])
    before = baselines.scores(is_test, aged.groups)
    after = baselines.scores(is_test, replace(aged.groups, age=older))
    for method, scores in before.items():
        assert after[method][0] < scores[0]
        assert np.array_equal(after[method][1:], scores[1:])


def test_the_trend_is_the_healthy_groups_and_is_flat_if_their_ages_are_alike():
    has_ms, age = np.arange(10) >= 5, np.linspace(20, 65, 10)
    scores = np.where(has_ms, 0.3, 0.05) * age
    trend = AgeTrend.fit(scores, Groups(np.arange(10), has_ms, age))
    assert (trend.score_per_year, trend.center) == pytest.approx((0.05, 42.5))
    for spread in (0, 0.01):
        alike = Groups(np.arange(10), has_ms, 30 + spread * np.array([1, 3, 0, 2, 4] * 2))
        assert AgeTrend.fit(np.arange(10.0), alike).score_per_year == pytest.approx(0, abs=0.01)


def test_groups_whose_ages_do_not_overlap_support_no_call():
    has_ms = np.arange(20) >= 10
    groups = Groups(np.arange(20), has_ms, np.arange(20.0, 40) + 20 * has_ms)
    accuracy = summarize(dict.fromkeys(Method, has_ms - 0.5), groups, "")
    assert (accuracy.auc, accuracy.age.matched_auc) == (1, None)
    assert classify_score(3, accuracy) == (
        MsOutcome.INDETERMINATE,
        "The model has not been shown to tell MS from age, so it makes no call.",
    )


def test_a_stored_model_scores_by_age_and_needs_an_age_near_its_cohorts(tmp_path, monkeypatch):
    aged, accuracy = aging_cohort(20, 0.1), ClassifierCard.read(SHIPPED_CLASSIFIER).accuracy
    everyone = aged.register(None)
    fitted = fit_on_maps(aged.points, everyone.residuals, aged.groups)
    save_classifier(tmp_path, everyone.template, fitted, aged, accuracy, SHIPPED_SEGMENTER, "")
    model = load_classifier(tmp_path)
    monkeypatch.setattr(EyeMaps, "of", lambda maps: maps)

    def score(age):
        return score_eye(aged_eye(65), "Heidelberg Engineering", *model, age=age)[0].score

    assert score(30) > 0 > score(65) > score(84)
    for age, reason in {None: "age is not known", 14: "20 to 80 years", 86: "well outside"}.items():
        with pytest.raises(NotAssessableError, match=reason):
            score(age)
