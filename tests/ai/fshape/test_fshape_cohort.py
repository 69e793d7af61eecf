"""Cross-validation and fitting, on simulated eyes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ai.core.checkpoints import Checkpoints
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.fshape import cohort as cohort_module
from ai.fshape import cross_validation, fitting
from ai.fshape.cohort import AtlasResiduals, Cohort
from ai.fshape.cross_validation import CrossValidator
from ai.fshape.fitting import fit_on_maps
from ai.fshape.metrics import Method
from ai.models.cards import ClassifierCard, SegmenterCard
from ai.models.classifier_folder import load_classifier, save_classifier
from tests.support.eyes import cohort, eye


def score(classifier, maps, age=None):
    return classifier.rule.scores(classifier.residual(maps), age)[0]


@pytest.fixture
def quick(monkeypatch):
    """Shrink the grid search, and replace registration, which uses no label, by subtraction."""

    def subtract(self, left_out, advance):
        maps = self.thickness(self.layer)
        return AtlasResiduals(None, maps[~left_out].mean(0) - maps)

    monkeypatch.setattr(Cohort, "register", subtract)
    monkeypatch.setattr(fitting, "GRID", fitting.GRID[::16])


def test_a_fitted_model_tells_thin_from_thick_and_survives_storage(tmp_path):
    eyes, accuracy = cohort(), ClassifierCard.read(SHIPPED_CLASSIFIER).accuracy
    everyone = eyes.register(None)
    fitted = fit_on_maps(eyes.points, everyone.residuals, eyes.groups)
    save_classifier(tmp_path, everyone.template, fitted, eyes, accuracy, SHIPPED_SEGMENTER, "")
    stored = load_classifier(tmp_path)[0]
    assert score(stored, eye(0.75)) > 0 > score(stored, eye())
    assert score(stored, eyes.eyes[0].maps) == pytest.approx(
        fitted.rule.scores(everyone.residuals)[0]
    )


@pytest.mark.parametrize(
    ("card_format", "expected"),
    [(1, [2.642, -0.137, -2.775]), (2, [0.621, -0.397, -1.285]), (3, [0.59, -0.36, -1.237])],
)
def test_a_stored_model_scores_as_it_did(tmp_path, card_format, expected):
    stored = Path(__file__).parents[2] / f"stored/classifier-format-{card_format}"
    folder = shutil.copytree(stored, tmp_path / "m")
    shutil.copytree(SHIPPED_SEGMENTER, folder / "segmenter")
    card = json.loads((folder / "card.json").read_text())
    card["segmenter_sha256"] = SegmenterCard.read(SHIPPED_SEGMENTER).sha256
    (folder / "card.json").write_text(json.dumps(card))
    classifier, card = load_classifier(folder)
    scores = [score(classifier, eye(*each), 60) for each in ((0.8, 0.1), (0.93, 0), (1.05, -0.1))]
    assert scores == pytest.approx(expected, abs=0.03 if card_format == 1 else 0.01)
    assert "5 healthy people and 5 with MS" in card.accuracy.text()


def test_no_fold_is_scored_on_a_person_that_it_was_fitted_on(monkeypatch):
    eyes, atlases, fits = cohort(20, eyes_each=2), [], []
    whose = {
        shape.signal.sum().item(): e.person for shape, e in zip(eyes.shapes, eyes.eyes, strict=True)
    }

    def atlas(shapes, recipe):
        atlases.append({whose[shape.signal.sum().item()] for shape in shapes})
        return shapes[0]

    def fit(points, maps, groups):
        fits.append({min(whose.items(), key=lambda w: abs(w[0] - m.sum()))[1] for m in maps})
        return fit_on_maps(points, maps, groups)

    monkeypatch.setattr(fitting, "GRID", fitting.GRID[:1])
    monkeypatch.setattr(cohort_module, "estimate_atlas", atlas)
    monkeypatch.setattr(cohort_module, "register", lambda _, shape, __: shape.signal.numpy())
    monkeypatch.setattr(cross_validation, "fit_on_maps", fit)
    validated = CrossValidator(eyes)
    measured = validated.accuracy()
    for fold in range(5):
        trained = {e.person for e, k in zip(eyes.eyes, validated.folds, strict=True) if k != fold}
        tested = {e.person for e, k in zip(eyes.eyes, validated.folds, strict=True) if k == fold}
        assert atlases[fold] == fits[fold] == fits[5 + fold] == trained
        assert len(tested) == 4
        assert not trained & tested
    assert (measured.auc, measured.healthy_people, measured.ms_people) == (1, 10, 10)


@pytest.mark.usefixtures("quick")
def test_a_test_eyes_label_does_not_affect_its_scores():
    eyes = cohort(12, thinning=0.05)
    is_test = eyes.groups.folds() == 0
    flipped = replace(eyes.groups, has_ms=eyes.groups.has_ms ^ is_test)
    baselines = cross_validation.Baselines(eyes)
    before, after = (baselines.scores(is_test, each) for each in (eyes.groups, flipped))
    assert all(np.array_equal(before[method], after[method]) for method in before)


@pytest.mark.usefixtures("quick")
def test_true_labels_are_learned_by_every_method_and_shuffled_ones_give_chance():
    validated = CrossValidator(cohort(20))
    assert {each.auc.value for each in validated.accuracy().figures.values()} == {1}
    assert set(validated.scores) == set(Method)
    assert np.mean([validated.shuffled_auc(k) for k in range(12)]) == pytest.approx(0.5, abs=0.12)


@pytest.mark.usefixtures("quick")
def test_the_papers_protocol_splits_a_persons_eyes_across_folds_and_says_so():
    validated = CrossValidator(cohort(10, eyes_each=2), by_eye=True)
    assert (validated.folds[::2] != validated.folds[1::2]).any()
    assert "by eye (the paper's protocol" in validated.accuracy().text()


def test_a_checkpoint_is_reused_until_its_inputs_change(tmp_path):
    runs = []

    def step():
        runs.append(1)
        return {"count": np.array(len(runs))}

    found = [
        Checkpoints(tmp_path / "w").once(k, step)["count"] for k in (["ab"], ["a", "b"], ["ab"])
    ]
    assert found == [1, 2, 1]
    (tmp_path / "w/mine.npz").touch()
    Checkpoints(tmp_path / "w").clear()
    assert [path.name for path in (tmp_path / "w").iterdir()] == ["mine.npz"]
