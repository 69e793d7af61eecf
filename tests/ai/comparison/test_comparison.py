"""Inter-eye differences, and change between visits."""

from datetime import date

import pytest

from ai.comparison.follow_up import compute_change
from ai.comparison.inter_eye import compare_eyes
from tests.support.findings import measured


def yearly(*gcipl):
    return {date(2020 + k, 3, 1): measured(gcipl=um) for k, um in enumerate(gcipl)}


@pytest.mark.parametrize(
    ("left", "verdict"),
    [
        (80.0, "below_threshold"), (77.3, "below_threshold"), (77.2, "borderline"),
        (76.0, "borderline"), (84.1, "borderline"), (74.8, "borderline"),
        (74.7, "above_threshold"), (90.0, "above_threshold"),
    ],
)  # fmt: skip
def test_the_verdict_is_borderline_within_retest_noise_of_4_um(left, verdict):
    assert compare_eyes(measured(), measured("L", left)).verdict == verdict


def test_a_fluid_that_was_withheld_at_either_visit_has_no_change():
    change = compute_change(
        {date(2020, 1, 1): measured(irf=None), date(2021, 1, 1): measured(irf=9)}, []
    )
    assert change.fluid_nl == {"SRF": 0, "PED": 0}


def test_the_difference_names_the_thinner_eye():
    found = compare_eyes(measured(gcipl=72.0), measured("L"))
    assert (found.difference_um, found.difference_percent, found.thinner_eye) == (8, 10, "R")
    assert found.text.startswith("GCIPL is 8.0 um (10.0%) thinner in the right eye.")
    assert compare_eyes(measured(), measured("L")).thinner_eye is None


@pytest.mark.parametrize(
    ("left", "words"),
    [
        ({"irf": 5.0}, "is fluid"),
        ({"caution_codes": ["may_be_wet"]}, "may be fluid"),
        ({"gcipl": None}, "annulus"),
    ],
)
def test_fluid_or_a_missing_annulus_withholds_the_verdict_and_every_number(left, words):
    found = compare_eyes(measured(gcipl=60.0), measured("L", **left))
    assert found.verdict == "not_assessable"
    assert "In the left eye" in found.text
    assert words in found.text
    assert not any(isinstance(value, float) for _, value in found)


def test_a_first_visit_has_no_change():
    assert compute_change(yearly(80.0), []) is None


def test_change_since_the_last_and_first_visits_is_graded_against_retest_noise():
    change = compute_change(yearly(80.0, 78.0, 76.5, 75.5), [])
    assert [(d.since.year, d.um, d.size) for d in change.gcipl] == [
        (2022, -1.0, "within_noise"), (2020, -4.5, "beyond_noise"),
    ]  # fmt: skip
    assert [d.size for d in compute_change(yearly(80.0, 78.0), []).gcipl] == ["borderline"]
    assert "Retest noise is 1.3 um" in change.text()


def test_a_slope_needs_three_visits_over_two_years_and_retest_noise_floors_its_interval():
    assert (
        compute_change({date(2020, 1, 1): measured(), date(2024, 1, 1): measured()}, []).slope
        is None
    )
    assert compute_change({date(2020, k, 1): measured() for k in range(1, 13)}, []).slope is None
    slope = compute_change(yearly(80.0, 79.0, 78.0), []).slope
    assert (slope.um_per_year, *slope.interval) == pytest.approx((-1, -1.65, -0.35), abs=0.051)
    assert compute_change(yearly(80.0, 80.0, 80.0), []).slope.interval == (-0.7, 0.7)
    assert compute_change(yearly(80.0, 74.0, 78.0), []).slope.interval[1] > 5


def test_a_wet_visit_counts_for_fluid_but_not_for_gcipl():
    visits = yearly(80.0) | {date(2021, 3, 1): measured(gcipl=95.0, center=400.0, irf=50.0)}
    wet = compute_change(visits, [])
    assert (wet.gcipl, wet.center_um, wet.fluid_nl["IRF"]) == ([], 130, 50)
    assert "GCIPL is not compared: there is fluid" in wet.text()
    dry = compute_change(visits | {date(2022, 3, 1): measured(gcipl=79.0)}, [])
    assert ([(d.since.year, d.um) for d in dry.gcipl], dry.fluid_nl["IRF"]) == ([(2020, -1)], -50)
    assert dry.slope is None


def test_optic_neuritis_restarts_the_baseline_once_it_has_settled():
    visits, onset = yearly(80.0, 74.0, 68.0, 67.5), date(2021, 2, 1)
    change = compute_change(visits, [onset, date(2030, 1, 1)])
    assert ([(d.since.year, d.um) for d in change.gcipl], change.slope) == ([(2022, -0.5)], None)
    assert "After optic neuritis on 2021-02-01" in change.text()
    assert compute_change(yearly(80.0, 74.0), [onset]).gcipl == []
