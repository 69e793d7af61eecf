"""Each quality check, on the phantom's true surfaces. test_analyzer.py adds the network."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ai.core.anatomy import BM, ILM, IPL_INL, RNFL_GCL, Eye
from ai.core.errors import PoorScanError
from ai.datasets.phantom import make_phantom
from ai.quality.ascans import check_bscans, readable_ascans
from ai.quality.cube import SegmentedCube
from ai.quality.scan_checks import place_retina
from ai.segmentation.prepare import prepare
from ai.segmentation.result import Doubt, Readable, Segmentation
from ai.segmentation.signal import signal_db

SHAPE = (49, 288, 256)


@pytest.fixture(scope="module")
def drawn():
    return make_phantom(SHAPE)


@pytest.fixture
def found(drawn):
    ones = np.ones(SHAPE[::2], np.float32)
    return Segmentation(drawn.surfaces.copy(), np.zeros(SHAPE, np.uint8), ones, ones > 0, 15 * ones)


@pytest.fixture
def problems(drawn):
    def problems(found, raster=drawn.volume.raster):
        try:
            readable = readable_ascans(found, raster.axial_mm, raster.lateral_mm)
            place_retina(SegmentedCube(found, readable, raster, Eye.RIGHT))
        except PoorScanError as error:
            return [f"{each.code}: {each.text}" for each in error.problems]
        return []

    return problems


def part(found, bscans=slice(None), columns=slice(None)):
    return Segmentation(*(each[bscans, ..., columns] for each in list(vars(found).values())[:5]))


def scale(found, top, factor):
    """Scale the thickness of the layer below surface `top`, which moves all above it."""
    found.surfaces[:, : top + 1] -= (factor - 1) * np.diff(found.surfaces, axis=1)[:, top, None]


def test_a_good_scan_passes_and_so_do_its_strip_and_every_second_bscan(found, problems, drawn):
    assert problems(found) == problems(part(found, slice(21, 28))) == []
    coarse = replace(drawn.volume.raster, between_mm=2 * drawn.volume.raster.between_mm)
    assert problems(part(found, slice(None, None, 2)), coarse) == []


def test_severe_atrophy_and_a_tall_dome_of_oedema_pass(found, problems):
    scale(found, ILM, 0.5)
    scale(found, RNFL_GCL, 0.4)
    assert problems(found) == []
    bscan, column = np.indices(SHAPE[::2])
    dome = np.exp(-(((bscan - 27) / 6) ** 2) - ((column - 140) / 30) ** 2)
    found.surfaces[:, :5] -= (95 * dome[:, None]).astype(np.float32)
    assert problems(found) == []


def test_a_weak_signal_fails_and_a_dark_patch_fails_as_a_shadow(found, problems):
    assert "signal is too weak" in problems(replace(found, signal_db=found.signal_db - 11))[0]
    found.signal_db[26:34, 130:170] = 0
    assert "under a shadow" in problems(found)[0]


def test_added_noise_lowers_the_signal_estimate(segmenter, phantom):
    bscan = phantom.volume.bscans[4:5, 48:208, 96:160]
    noisy = bscan + np.random.default_rng(0).normal(0, 40, bscan.shape)
    before, after = (
        np.median(segmenter.segment(b, 0.00387, 0.0246).signal_db) for b in (bscan, noisy)
    )
    assert before > 20
    assert 8 < after < before - 10


def test_neither_oedema_nor_a_bright_vitreous_counts_as_noise(wide_phantom):
    bscan, surfaces = wide_phantom.volume.bscans[1].astype(float), wide_phantom.surfaces[1]
    rows, columns = np.indices(bscan.shape)
    swollen = np.where((rows > surfaces[ILM] + 4) & (rows < surfaces[5]), 18, bscan)
    hazy = bscan + (rows < surfaces[ILM]) * 35 * (1 + np.sin(columns / 25))
    plain, *others = (
        np.median(signal_db(prepare(each, 0.00387, 0.01133), surfaces))
        for each in (bscan, swollen, hazy)
    )
    assert others == pytest.approx([plain] * 2, abs=2.5)


def test_a_blink_fails_anywhere_in_the_macula_but_one_lost_bscan_need_not(found, problems):
    found.confidence[40] = 0
    assert problems(found) == []
    found.confidence[41] = 0
    assert problems(found) == ["blink: A band 0.3 mm wide could not be read, as after a blink."]


def test_a_gap_in_fluid_fails_rather_than_give_too_small_a_volume(found, problems):
    found.fluid[38:43, 140:160, 110:150] = 1
    assert problems(found) == []
    found.confidence[40] = 0
    assert "lies in the IRF" in problems(found)[0]


def test_a_retina_that_leaves_the_frame_fails(found, problems):
    found.surfaces[:] = (found.surfaces - np.percentile(found.surfaces[:, ILM], 15)).clip(0)
    found.intact[found.surfaces[:, ILM] < 2] = False
    assert "leaves the frame" in problems(found)[0]


@pytest.mark.parametrize("bscan", [16, 24, 30])
def test_a_sideways_move_of_the_eye_fails(found, problems, bscan):
    found.surfaces[bscan:] = np.roll(found.surfaces[bscan:], 16, 2)
    assert any("moved sideways by about 0.4 mm" in each for each in problems(found))


@pytest.mark.parametrize("degrees", [0, 20, 45, 70])
@pytest.mark.parametrize("wavelength_mm", [0.6, 0.9, 1.4])
def test_25_lines_of_a_puckered_retina_are_not_motion(
    found, problems, drawn, degrees, wavelength_mm
):
    raster, (bscan, column) = drawn.volume.raster, np.indices(SHAPE[::2])
    y, x = (bscan - 24) * raster.between_mm, (column - 128) * raster.lateral_mm
    across = x * np.sin(np.radians(degrees)) + y * np.cos(np.radians(degrees))
    folds = (1 + np.sin(2 * np.pi * across / wavelength_mm)) * np.exp(
        -((np.hypot(x, y) / 2.2) ** 4)
    )
    found.surfaces[:, :4] -= (7 * folds[:, None]).astype(np.float32)  # 54 µm high
    coarse = replace(raster, between_mm=2 * raster.between_mm)
    assert problems(part(found, slice(None, None, 2)), coarse) == []


@pytest.mark.parametrize("vessels", [3, 142, 1030, 1046, 1083])
def test_a_vessel_that_runs_along_the_bscans_is_not_motion_and_hides_none(
    found, problems, drawn, vessels
):
    shallow = make_phantom((SHAPE[0], 8, SHAPE[2]), vessels=vessels)  # its pixels are not needed
    found.surfaces[:] = shallow.surfaces + 0.6 * (SHAPE[1] - 8)
    coarse = replace(drawn.volume.raster, between_mm=2 * drawn.volume.raster.between_mm)
    assert problems(found) == problems(part(found, slice(None, None, 2)), coarse) == []
    found.surfaces[32:] = np.roll(found.surfaces[32:], 16, 2)
    assert "moved sideways by about 0.4 mm" in problems(found)[0]


@pytest.mark.parametrize("bscan", [4, 6, 20])
def test_a_stray_surface_in_3_mm_is_not_a_sideways_move_and_a_long_one_fails(
    found, problems, bscan
):
    small = part(found, slice(12, 37), slice(64, 192))
    small.surfaces[bscan, BM] += 20 * np.exp(-(((np.arange(128) - 10) / 16) ** 2))
    assert problems(small) == []
    small.surfaces[bscan, BM] += 10
    assert "or a surface was not found" in problems(small)[0]


def test_a_lost_bscan_does_not_hide_a_move(found, problems):
    found.surfaces[33:] = np.roll(found.surfaces[33:], 20, 2)
    found.confidence[33] = 0
    assert any("moved sideways" in each for each in problems(found))


def test_a_move_across_the_bscans_fails_and_one_along_the_beam_does_not(found, problems):
    found.surfaces[:] += np.random.default_rng(0).normal(0, 10, (49, 1, 1)).astype(np.float32)
    assert problems(found) == []
    found.surfaces[34:] = np.roll(found.surfaces, -7, 0)[34:]
    assert "thickness breaks" in problems(found)[0]


@pytest.mark.parametrize(("degrees", "fails"), [(8, False), (-8, False), (12, True), (-12, True)])
def test_a_tilt_over_ten_degrees_fails(found, problems, drawn, degrees, fails):
    raster = drawn.volume.raster
    slope = np.tan(np.radians(degrees)) * raster.lateral_mm / raster.axial_mm
    found.surfaces[:] += (slope * np.arange(-128, 128)).astype(np.float32)
    assert ["tilted" in each for each in problems(found)] == [True] * fails


def test_a_fovea_near_the_edge_is_off_centre(found, problems):
    assert problems(part(found, slice(14, None))) == []
    assert "off centre" in problems(part(found, slice(20, None)))[0]
    assert "off centre" in problems(part(found, columns=slice(None, 160)))[0]


def test_a_patch_of_atrophy_is_not_mistaken_for_a_hidden_fovea(found, problems):
    bscan, column = np.indices(SHAPE[::2])
    patch = np.exp(-(((bscan - 24) / 3.5) ** 2) - ((column - 72) / 16) ** 2)
    inner = found.surfaces[:, IPL_INL, None] - found.surfaces[:, :IPL_INL]
    found.surfaces[:, :IPL_INL] += (0.7 * patch[:, None] * inner).astype(np.float32)
    assert problems(found) == []
    found.intact[np.hypot((bscan - 24) * 0.129, (column - 125) * 0.0246) < 0.6] = False
    assert problems(found) != []
    found.intact[:] = True
    found.surfaces[:, :, 100:150] = found.surfaces[:, :, 150:151]  # no pit, and no gap
    assert "middle" in problems(part(found, columns=slice(25, None)))[0]


def test_a_wide_scan_may_be_centred_between_the_fovea_and_the_disc(found, problems):
    def widened(before, after):
        arrays = list(vars(found).values())[:5]
        pads = ([(0, 0)] * (each.ndim - 1) + [(before, after)] for each in arrays)
        return Segmentation(*(np.pad(a, pad, "edge") for a, pad in zip(arrays, pads, strict=True)))

    assert problems(widened(20, 210)) == []
    assert "off centre" in problems(widened(210, 20))[0]


def test_an_implausible_layer_fails(found, problems):
    scale(found, RNFL_GCL, 2.6)
    assert "GCIPL came out implausibly thick" in problems(found)[0]


@pytest.fixture
def doubted(found):
    doubt = Doubt(
        found.confidence.copy(), 0 * found.surfaces, np.zeros((SHAPE[0], 3, SHAPE[2]), np.float32)
    )
    return replace(found, doubt=doubt)


@pytest.fixture
def findings_of(drawn, analyzer, monkeypatch):
    def findings_of(found):
        monkeypatch.setattr(analyzer._segmenter, "segment", lambda *_, **__: found)
        monkeypatch.setattr(
            "ai.quality.scan_checks.check_bscans", lambda _, f, __, *mm: readable_ascans(f, *mm)
        )
        return analyzer.analyze(drawn.volume).findings

    return findings_of


def test_unsure_inner_layers_are_withheld_and_the_total_and_fluid_are_not(doubted, findings_of):
    doubted.fluid[20:29, 140:160, 105:145] = 1
    whole = findings_of(doubted)
    doubted.confidence[20:29, 105:145] = 0.3
    found = findings_of(doubted)
    assert found.thickness_um["total"] == whole.thickness_um["total"]
    assert found.fluid_nl["IRF"] == whole.fluid_nl["IRF"] > 5
    assert found.thickness_um["GCIPL"]["center"] is None
    assert found.thickness_um["GCIPL"]["outer_nasal"] == whole.thickness_um["GCIPL"]["outer_nasal"]
    assert (whole.fluid_nl["SRF"], found.fluid_nl["SRF"]) == (0, None)
    assert any("layers could not be told apart" in each for each in found.cautions)
    doubted.doubt.extent_confidence[20:29, 105:145] = 0.3
    assert not findings_of(doubted).quality.passed


def test_implausible_inner_layers_of_a_wet_eye_leave_the_total(doubted, findings_of):
    scale(doubted, RNFL_GCL, 2.6)
    doubted.fluid[20:29, 140:160, 105:145] = 1
    found = findings_of(doubted).thickness_um
    assert None not in found["total"].values()
    assert set(found["GCIPL"].values()) == {None}


def test_a_fluid_that_the_model_cannot_rule_out_is_not_given_as_0(doubted, findings_of):
    assert findings_of(doubted).fluid_nl == {"IRF": 0, "SRF": 0, "PED": 0}
    doubted.doubt.possible_fluid_um[22:27, 1, 110:140] = 20
    found = findings_of(doubted)
    assert found.fluid_nl == {"IRF": 0, "SRF": None, "PED": 0}
    assert set(found.fluid_zones_nl["SRF"].values()) == {None}
    assert (found.wet, found.wet_nl(), found.comparable_um(), found.ms.score) == (
        False,
        *[None] * 3,
    )
    assert any("No volume is given for SRF" in each for each in found.cautions)
    assert "SRF" not in {each.structure for each in found.measurements()}


def test_an_optic_disc_scan_is_detected_and_skipped(found, problems, drawn, analyzer, monkeypatch):
    rows = found.surfaces
    rows[:, RNFL_GCL] = rows[:, IPL_INL] - 0.4 * (rows[:, IPL_INL] - rows[:, RNFL_GCL])
    rows[:, ILM] = rows[:, RNFL_GCL] - 4 * (rows[:, IPL_INL] - rows[:, RNFL_GCL])
    assert (rows[:, ILM] < rows[:, BM]).all()
    assert "centred on the optic disc" in problems(found)[0]
    monkeypatch.setattr(analyzer._segmenter, "segment", lambda *_, **__: found)
    assert analyzer.analyze(drawn.volume).findings.outcome == "skipped"


def test_thickness_is_withheld_where_the_model_doubts_bruchs_membrane(doubted, drawn):
    doubted.doubt.surfaces_um[3, BM, 100:160] = 25
    readable = readable_ascans(
        doubted, drawn.volume.raster.axial_mm, drawn.volume.raster.lateral_mm
    )
    assert not readable.total[3, 110:150].any()
    assert readable.total[3, :95].all() and readable.fluid.all()  # noqa: PT018


def test_vessels_are_sought_about_the_middle_if_the_pit_is_off_centre(found, drawn):
    def likely(seg):
        readable = Readable(*[seg.intact] * 3)
        return SegmentedCube(seg, readable, drawn.volume.raster, Eye.RIGHT).likely_fovea.center

    assert likely(found) == pytest.approx((24.4, 125), abs=0.5)
    assert likely(part(found, slice(19, None))) == (14.5, 127.5)


def test_only_a_sure_retina_over_a_bright_choroid_is_spared_the_flipped_pass(segmenter, small_cube):
    spacing, flips = (small_cube.raster.axial_mm, small_cube.raster.lateral_mm), []
    bscans = small_cube.bscans[5:8]
    seg = segmenter.segment(bscans, *spacing)
    counting = SimpleNamespace(segment=lambda *args: flips.append(1) or segmenter.segment(*args))
    check_bscans(bscans, seg, counting, *spacing)
    assert flips == []
    check_bscans(bscans, replace(seg, confidence=seg.confidence * 0.9), counting, *spacing)
    without_choroid = bscans * (np.arange(bscans.shape[1])[:, None] < seg.surfaces[:, 7:])
    check_bscans(without_choroid, seg, counting, *spacing)
    assert flips == [1, 1]
