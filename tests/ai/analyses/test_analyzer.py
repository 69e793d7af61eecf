"""The shipped models, on the synthetic eye."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from ai.analyses.analyzer import Analyzer
from ai.core.anatomy import ILM, REGIONS
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.datasets.phantom import FOVEA_MM, make_phantom
from ai.measure.maps import FovealFrame
from ai.measure.retina import Retina
from ai.measure.thickness import zone_thickness
from ai.models.segmenter_folder import load_network, save_network
from ai.quality.ascans import reported_fluid
from ai.segmentation.result import Readable, Segmentation


def test_the_phantom_is_measured_as_it_was_drawn(analysis, phantom):
    raster, (count, _, columns) = phantom.volume.raster, phantom.volume.bscans.shape
    fovea = FovealFrame(
        raster,
        (count - 1) / 2 + FOVEA_MM[1] / raster.between_mm,
        (columns - 1) / 2 + FOVEA_MM[0] / raster.lateral_mm,
    )
    drawn = Retina(
        Segmentation(phantom.surfaces, None, None, None, None), Readable(*[np.True_] * 3), fovea
    )
    true, found = zone_thickness(drawn), analysis.findings.thickness_um
    assert found["total"] == pytest.approx(true["total"], abs=2 * 3.87)  # a pixel for each surface
    assert found["GCIPL"]["annulus"] == pytest.approx(true["GCIPL"]["annulus"], abs=4)
    assert found["GCIPL"]["inner_superior"] > found["GCIPL"]["inner_inferior"]
    assert found["RNFL"]["outer_nasal"] > found["RNFL"]["outer_temporal"] + 10
    assert analysis.findings.fluid_nl == {"IRF": 0, "SRF": 0, "PED": pytest.approx(0, abs=1.5)}
    assert analysis.findings.cautions == []


def test_the_ms_score_comes_with_the_models_accuracy(analysis):
    assert analysis.findings.ms.score is not None
    assert "AUC" in analysis.findings.ms.accuracy


def test_a_wet_eye_has_thickness_and_fluid_but_no_score(analyzer):
    findings = analyzer.analyze(make_phantom((25, 288, 256), cyst=True).volume).findings
    assert findings.thickness_um["total"]["center"] > 200
    assert findings.fluid_nl["IRF"] > 5
    assert (findings.ms.outcome, findings.ms.score) == ("not_assessable", None)
    assert "fluid" in findings.ms.reason


def test_a_cyst_that_lifts_the_ilm_out_of_the_frame_is_still_reported(segmenter):
    eye, spacing = make_phantom((7, 288, 256), cyst=True), (0.00387, 0.0246)
    whole = eye.volume.bscans[4:5]
    cut = whole[:, int(eye.surfaces[4, ILM, 86]) + 1 :]
    before, after = (segmenter.segment(bscans, *spacing) for bscans in (whole, cut))
    assert not after.intact[0, 86]
    assert reported_fluid(after, *spacing).sum() > 0.8 * before.fluid.sum() > 200


def test_another_make_is_measured_with_a_caution_and_not_scored(analyzer, phantom):
    findings = analyzer.analyze(replace(phantom.volume, manufacturer="Topcon")).findings
    assert findings.quality.passed
    assert "not validated for this make of device (Topcon)" in findings.cautions[0]
    assert findings.ms.score is None
    assert "make of device" in findings.ms.reason


def blink(bscans):
    bscans = bscans.copy()
    bscans[8:11] = np.random.default_rng(0).rayleigh(12, bscans[8:11].shape)
    return bscans


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda b: np.random.default_rng(0).rayleigh(25, b.shape)[:, :160], "No retina"),
        (np.zeros_like, "No retina"),
        (lambda b: b[:, ::-1], "upside down"),
        (blink, "could not be read"),
        (lambda b: b[:, 100:], "frame"),
        (lambda b: np.repeat(b[:1], len(b), 0), "No fovea"),
    ],
    ids=["closed eye", "blank", "upside down", "blink", "cut off at the top", "no fovea"],
)
def test_a_poor_scan_gets_a_reason_and_no_number(analyzer, small_cube, spoil, cause):
    volume = replace(small_cube, bscans=spoil(small_cube.bscans))
    findings = analyzer.analyze(volume).findings
    assert not findings.quality.passed
    assert cause in findings.quality.problems[0]
    assert list(findings.measurements()) == []


def test_a_strip_is_skipped(analyzer, phantom):
    findings = analyzer.analyze(
        replace(phantom.volume, bscans=phantom.volume.bscans[11:14])
    ).findings
    assert findings.outcome == "skipped"
    assert "6.3 x 0.8 mm" in findings.reason


def test_the_classifier_keeps_its_own_segmenter(analyzer, analysis, phantom, tmp_path):
    network, _ = load_network(SHIPPED_SEGMENTER)
    rows = network.design.fold[0]
    with torch.no_grad():
        for side in network.side.values():
            side.bias[: REGIONS * rows].view(REGIONS, -1)[2] += 2  # a thicker GCIPL
    save_network(tmp_path, network, [])
    upgraded = Analyzer(tmp_path, SHIPPED_CLASSIFIER)
    findings = upgraded.analyze(phantom.volume).findings
    shipped = analysis.findings
    assert findings.thickness_um["GCIPL"]["annulus"] > shipped.thickness_um["GCIPL"]["annulus"] + 1
    assert findings.ms == shipped.ms
    placed = [each.analyze(phantom.volume, lambda _: (12, 131)) for each in (upgraded, analyzer)]
    assert placed[0].findings.ms == placed[1].findings.ms != shipped.ms


def test_an_eye_that_is_reported_wet_gets_no_score_from_another_segmenter(small_cube, tmp_path):
    network, _ = load_network(SHIPPED_SEGMENTER)
    rows = network.design.fold[0]
    with torch.no_grad():
        for side in network.side.values():
            side.bias[REGIONS * rows :].view(4, -1)[1] += 30  # IRF everywhere
    save_network(tmp_path, network, [])
    findings = Analyzer(tmp_path, SHIPPED_CLASSIFIER).analyze(small_cube).findings
    assert findings.fluid_nl["IRF"] > 5
    assert findings.ms.score is None
    assert "fluid" in findings.ms.reason


def test_a_band_that_cuts_the_retina_is_widened(segmenter, phantom, monkeypatch):
    def surfaces():
        return segmenter.segment(phantom.volume.bscans[4:5], 0.00387, 0.0246).surfaces

    whole = surfaces()
    monkeypatch.setattr("ai.segmentation.band._ABOVE", -35)
    assert np.abs(surfaces() - whole).mean() < 0.3


def test_black_rows_around_a_frame_do_not_turn_its_white_wedge_into_retina(segmenter, phantom):
    bscan = phantom.volume.bscans[4:5, 30:210, 64:192].copy()
    bscan[0][np.arange(180)[:, None] < np.linspace(5, 35, 128)] = 255
    padded = np.pad(bscan, ((0, 0), (40, 40), (0, 0)))
    before, after = (segmenter.segment(each, 0.00387, 0.0246).surfaces for each in (bscan, padded))
    assert np.abs(after - 40 - before).mean() < 0.3


def test_black_padding_changes_no_thickness_and_adds_no_fluid(analyzer, phantom, analysis):
    padded, (rows, columns) = (
        phantom.volume.bscans.copy(),
        np.indices(phantom.volume.bscans.shape[1:]),
    )
    for n, bscan in enumerate(padded):
        wedge = rows < (15 + n) * columns / columns.max()
        bscan[wedge | wedge[::-1, ::-1] | (columns < 10 + n % 8)] = 0
    found = analyzer.analyze(replace(phantom.volume, bscans=padded)).findings
    assert found.fluid_nl == {"IRF": 0, "SRF": 0, "PED": pytest.approx(0, abs=1.5)}
    assert found.thickness_um["total"]["outer_temporal"] is None
    for zone in ("center", "inner_temporal", "outer_nasal"):
        um = analysis.findings.thickness_um["total"][zone]
        assert found.thickness_um["total"][zone] == pytest.approx(um, abs=1)


def test_weights_that_do_not_match_their_card_are_refused(tmp_path):
    folder = shutil.copytree(SHIPPED_SEGMENTER, tmp_path / "model")
    with (folder / "weights.safetensors").open("ab") as file:
        file.write(b"0")
    with pytest.raises(UserError, match="does not match the hash"):
        load_network(folder)
