"""The vessel pattern, a grid from another visit, and a wrong header, through the shipped models."""

from dataclasses import replace

import numpy as np
import pytest

from ai.comparison.same_eye import match_patterns
from ai.core.anatomy import Eye
from ai.core.eye_match import EyeMatch
from ai.datasets.phantom import make_phantom
from ai.measure.maps import FovealFrame

SHAPE = (25, 288, 256)


@pytest.fixture(scope="module")
def first(analyzer):
    return analyzer.analyze(make_phantom(SHAPE, vessels=1).volume)


def test_a_shifted_eye_with_a_new_cyst_is_the_same_and_keeps_its_grid(analyzer, first):
    volume = make_phantom(SHAPE, vessels=1, cyst=True).volume
    later = analyzer.analyze(
        replace(volume, bscans=volume.bscans[1:, :, 16:]),
        lambda pattern: match_patterns(first.pattern, pattern).center,
    )
    true = FovealFrame(volume.raster, *np.subtract(first.pattern.center, (1, 16)))
    assert later.pattern.center == later.retina.frame.center
    assert later.retina.frame.distance_to(true) < 0.03
    assert match_patterns(first.pattern, later.pattern).verdict == EyeMatch.SAME
    assert "grid_from_other_visit" not in later.findings.caution_codes


def test_another_tree_differs_and_an_eye_without_vessels_decides_nothing(analyzer, first, analysis):
    other = analyzer.analyze(make_phantom(SHAPE, vessels=2).volume)
    assert match_patterns(first.pattern, other.pattern).verdict == EyeMatch.DIFFERENT
    for pattern in (first.pattern, analysis.pattern):
        assert match_patterns(pattern, analysis.pattern).verdict == EyeMatch.UNSURE


def test_the_stored_centre_gives_the_same_findings_again(analyzer, analysis, phantom):
    again = analyzer.analyze(phantom.volume, lambda _: analysis.pattern.center)
    assert (again.findings, again.pattern) == (analysis.findings, analysis.pattern)


def test_a_grid_far_from_the_pit_gets_a_caution(analyzer, analysis, phantom):
    bscan, column = analysis.pattern.center
    findings = analyzer.analyze(phantom.volume, lambda _: (bscan, column + 16)).findings
    assert findings.caution_codes == ["grid_from_other_visit"]
    assert "0.39 mm" in findings.cautions[0]
    center_um = analysis.findings.thickness_um["total"]["center"]
    assert findings.thickness_um["total"]["center"] > center_um + 5


def test_a_given_centre_needs_no_pit_but_must_lie_in_the_scan(analyzer, phantom):
    flat = replace(phantom.volume, bscans=np.repeat(phantom.volume.bscans[:1], SHAPE[0], 0))
    assert analyzer.analyze(flat, lambda _: None).findings.quality.codes == ["no_fovea"]
    assert analyzer.analyze(flat, lambda _: (12, 128)).findings.quality.passed
    outside = analyzer.analyze(flat, lambda _: (40, -3))
    assert (outside.findings.quality.codes, outside.pattern) == (["off_center"], None)


def test_a_mislabelled_eye_gets_no_numbers(analyzer, phantom):
    volume = replace(phantom.volume, bscans=phantom.volume.bscans[..., ::-1], eye=Eye.LEFT)
    findings = analyzer.analyze(volume).findings
    assert findings.quality.codes == ["wrong_eye"]
    assert "labelled as a left eye, but its anatomy is that of a right eye" in findings.reason
    assert list(findings.measurements()) == []


def test_a_cube_that_only_its_spacing_makes_too_sparse_fails_for_that(analyzer, phantom):
    raster = replace(phantom.volume.raster, between_mm=0.504)
    findings = analyzer.analyze(replace(phantom.volume, raster=raster)).findings
    assert findings.quality.codes == ["wrong_scale"]
    assert "0.504 mm between B-scans" in findings.reason
    narrow = replace(phantom.volume, bscans=phantom.volume.bscans[..., 72:184])
    assert analyzer.analyze(narrow).findings.reason_code == "cube_too_small"
