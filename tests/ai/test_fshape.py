import numpy as np
import pytest
import torch

from ai.findings import MsOutcome
from ai.fshape import cross_validation
from ai.fshape.cohort import Cohort, CohortEye
from ai.fshape.mesh import EyeMaps, FShape, Region, common_region
from ai.fshape.registration import register
from ai.fshape.scoring import call
from ai.fshape.shooting import hamiltonian, shoot
from ai.fshape.varifold import Scale, product, squared_distance, squared_norm
from ai.measure.maps import FovealFrame
from ai.models.cards import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER, ClassifierCard
from ai.models.classifier_folder import load_classifier, save_classifier
from ai.volume import Raster


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


# The expected figures for this shape come from a separate implementation of the formulas.
X = tensor([(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 0.5)])
P = tensor([(0.1, 0, 0), (0, 0.2, 0), (0, 0, 0.3), (-0.1, 0.1, 0)])
SHAPE = FShape(X, tensor([1, 2, 3, 4]), torch.tensor([(0, 1, 2), (1, 3, 2)]))
SCALE = Scale(0.8, 2)
STRIP = Region(width_mm=3.0, height_mm=0.25, symmetric=False)


def distance(a, b):
    return squared_distance(a, b, SCALE, product(b, b, SCALE)).item()


def eye(thickness=1.0, shift_mm=0.0, bscans=9, tilt=0.0):
    frame = FovealFrame(Raster(0.1, 0.004, 0.05), (bscans - 1) / 2, 60)
    x, y = frame.positions((bscans, 121))
    r = np.hypot(x - shift_mm, y)
    ring = (1 - np.exp(-((r / 0.55) ** 2))) * (40 + 45 * np.exp(-(((r - 1.1) / 0.9) ** 2)))
    return EyeMaps(frame, 220 + 1.4 * ring, thickness * (8 + ring) + tilt * y)


def test_shooting_matches_the_cross_check():
    x, p = shoot(X, P, 1, 10)
    assert hamiltonian(X, P, 1).item() == pytest.approx(0.084676103692, abs=1e-11)
    assert hamiltonian(x, p, 1).item() == pytest.approx(0.084676116215, abs=1e-11)
    assert x[3].tolist() == pytest.approx([0.910706507, 1.162265723, 0.604594006], abs=1e-8)
    assert p.sum(0).tolist() == pytest.approx(P.sum(0).tolist(), abs=1e-12)


def test_the_varifold_matches_the_cross_check():
    moved = FShape(shoot(X, P, 1, 10)[0], SHAPE.signal + 0.5, SHAPE.triangles)
    assert distance(moved, SHAPE) == pytest.approx(0.201825318973, abs=1e-11)
    assert squared_norm(SHAPE.signal, SHAPE).item() == pytest.approx(8.252933545059, abs=1e-11)


def test_one_triangle_has_its_closed_form_whatever_its_winding():
    one = FShape(X, SHAPE.signal, torch.tensor([(0, 1, 2)]))
    other = FShape(X + tensor([0.3, 0, 0.4]), SHAPE.signal + 1, torch.tensor([(2, 1, 0)]))
    assert distance(one, other) == pytest.approx(0.5 * (1 - np.exp(-0.25 / 0.64 - 1 / 4)))


def test_registration_recovers_thinning_in_a_moved_eye_better_than_subtraction():
    region = Region(width_mm=4.0, height_mm=0.5, symmetric=False)
    template = region.fshape(eye())
    moved = template.vertices + tensor([0.15, 0, 0])
    target, true = FShape(moved, 0.8 * template.signal, template.triangles), 0.2 * template.signal
    in_place = region.fshape(eye(0.8, shift_mm=0.15))
    registered = (register(template, target) - true).square().mean().sqrt()
    subtracted = (template.signal - in_place.signal - true).square().mean().sqrt()
    assert registered < 0.3 * subtracted


def test_the_region_is_what_the_cohort_covers():
    region = common_region([eye(bscans=7)] * 19 + [eye(bscans=3)], symmetric=False)
    assert region.width_mm == 4.8
    assert region.height_mm in (0.6, 0.7)
    assert region.is_covered_by(eye(bscans=7))
    assert not region.is_covered_by(eye(bscans=3))


def test_a_symmetric_region_cannot_tell_top_from_bottom():
    region = STRIP.model_copy(update={"symmetric": True})
    assert torch.allclose(region.fshape(eye(tilt=30)).signal, region.fshape(eye(tilt=-30)).signal)
    assert not torch.allclose(STRIP.fshape(eye(tilt=30)).signal, STRIP.fshape(eye(tilt=-30)).signal)


def test_a_fitted_model_tells_thin_from_thick_and_survives_storage(tmp_path):
    rng = np.random.default_rng(0)
    eyes = [
        CohortEye(
            "",
            str(k),
            k < 5,
            "maker",
            eye(rng.normal(0.75 if k < 5 else 1, 0.03), rng.normal(0, 0.05)),
        )
        for k in range(10)
    ]
    cohort = Cohort(eyes, STRIP)
    fitted, thin, thick = cohort.fit(), STRIP.fshape(eye(0.75)), STRIP.fshape(eye())
    assert fitted.score(thin) > 0 > fitted.score(thick)
    accuracy = ClassifierCard.read(SHIPPED_CLASSIFIER).accuracy
    save_classifier(tmp_path, fitted, cohort, accuracy, SHIPPED_SEGMENTER, "simulated")
    assert load_classifier(tmp_path)[0].score(thin) == fitted.score(thin)


def test_no_fold_is_scored_on_a_person_that_it_was_fitted_on(monkeypatch):
    scored = []

    class Spy:
        def __init__(self, eyes, has_ms):
            self.seen = {each.signal.item() for each in eyes}

        def score(self, shape):
            scored.append(shape.signal.item() in self.seen)
            return 9.5 - shape.signal.item()

    monkeypatch.setattr(cross_validation, "fit_classifier", Spy)
    people = np.repeat(np.arange(20), 2)
    eyes = [FShape(None, tensor([person]), None) for person in people]
    measured = cross_validation.cross_validate(eyes, list(map(str, people)), people < 10)
    assert scored == [False] * 40
    assert (measured.auc, measured.healthy_people, measured.ms_people) == (1, 10, 10)


def test_a_call_needs_the_support_of_cross_validation():
    measured = ClassifierCard.read(SHIPPED_CLASSIFIER).accuracy.model_copy(
        update={"auc_interval": (0.6, 0.9), "present_above": 0.8, "not_found_below": -0.5}
    )
    assert [call(score, measured)[0] for score in (0.9, 0.3, -0.6)] == [
        MsOutcome.PATTERN_PRESENT, MsOutcome.INDETERMINATE, MsOutcome.PATTERN_NOT_FOUND,
    ]  # fmt: skip
    chance = measured.model_copy(update={"auc_interval": (0.45, 0.9)})
    assert call(5, chance)[0] == MsOutcome.INDETERMINATE
