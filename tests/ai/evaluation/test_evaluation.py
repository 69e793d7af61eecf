"""Segmentation metrics, and the evaluation on each labelled data set."""

import numpy as np
import pytest
from PIL import Image

from ai.core.anatomy import Fluid, Layer
from ai.core.errors import UserError
from ai.datasets.example import AllowedClasses, Example, unbounded
from ai.evaluation import published
from ai.evaluation.doubt import eval_doubt
from ai.evaluation.dry_eyes import eval_nr206, eval_tian
from ai.evaluation.intervals import with_interval
from ai.evaluation.labelled import areas_px, coverage, dice, score_examples, surface_error
from ai.evaluation.layers import CONTOUR, DICE, THICKNESS, compare_layers, eval_duke
from ai.evaluation.retouch import eval_retouch
from ai.evaluation.rings import eval_rings
from ai.evaluation.robustness import gcipl_shifts, posterize, resample_cube
from ai.measure.thickness import zone_thickness
from ai.segmentation.result import Segmentation
from tests.support.data_sets import write_retouch
from tests.support.ring_phantom import make_ring_phantom


class Echo:
    """A stub segmenter that returns each pixel's value as its fluid label."""

    has_layers = True

    def segment(self, stack, axial_mm, lateral_mm, only=None):
        count, _, columns = stack.shape
        surfaces = np.tile(np.arange(0, 80, 10, np.float32)[:, None], (count, 1, columns))
        confidence = np.ones((count, columns), np.float32)
        confidence[:, -1] = 0
        return Segmentation(
            surfaces, stack.astype(np.uint8), confidence, confidence > 0, 10 * confidence
        )


def test_the_papers_metrics_are_correct_for_a_known_shift():
    true = np.tile(np.arange(10, 90, 10, dtype=np.float32)[:, None], 6)
    true[:, 0] = np.nan
    scores = compare_layers([true + 2], [true], rows=100)
    assert scores[DICE]["mean"] == pytest.approx(0.8)
    assert (scores[THICKNESS]["mean"], scores[CONTOUR]["mean"]) == (0, 2)


def test_each_published_row_averages_to_its_published_mean():
    for methods in published.DUKE.values():
        for *each, mean in methods.values():
            assert np.mean(each) == pytest.approx(mean, abs=0.005)


def test_duke_scores_the_model_beside_the_experts_and_the_paper(segmenter, duke_folder):
    overlap, _, contour, *_ = eval_duke(segmenter, duke_folder).tables
    assert overlap.rows["This model"][Layer.GCIPL] > 0.9
    assert overlap.published["MDAN-UNet-32"]["mean"] == 0.883
    assert contour.rows["The other expert"]["mean"] == 1


def test_fluid_is_pooled_and_counted_only_where_a_seg_would_show_it():
    found, may = np.zeros((2, 80, 60), np.uint8)
    found[0, :30] = found[:, -1] = 3
    may[:] = AllowedClasses.DRY
    may[0, :10], may[0, 10:15] = AllowedClasses.PED, AllowedClasses.DRY | AllowedClasses.PED
    examples = [
        Example("", image[None], 0, 0.004, 0.01, *unbounded(60), may)
        for image in (found, 0 * found)
    ]
    tallies, _ = score_examples(Echo(), examples)
    assert dice(tallies, where_known=False) == {"PED": 20 / 50}
    assert dice(tallies, where_known=True) == {"PED": 20 / 45}
    assert areas_px(tallies)[0] == {"PED": 15}
    assert surface_error(tallies) == {}


def test_a_partly_outlined_bscan_scores_only_its_classes_and_exempts_only_a_tall_ped():
    found, may = np.zeros((80, 60), np.uint8), np.full((80, 60), AllowedClasses.ANY, np.uint8)
    may[:5, :4] = AllowedClasses.PED
    found[:5, :4] = found[:5, 10:14] = found[:40, 20:30] = 3  # outlined; a druse; 160 µm high
    found[:9, 40:45] = 1
    example = Example("", found[None], 0, 0.004, 0.01, *unbounded(60), may, outlined={Fluid.PED})
    tallies, _ = score_examples(Echo(), [example])
    assert tallies[0].pixels.tolist() == [[0] * 4, [0] * 4, [20, 440, 20, 400]]
    assert coverage(tallies)["show IRF or SRF"] == 1


def test_coverage_counts_an_unreadable_bscan_as_without_layers_or_fluid(segmenter, phantom):
    images = [phantom.volume.bscans[4], np.zeros_like(phantom.volume.bscans[4])]
    may = np.full(images[0].shape, AllowedClasses.DRY, np.uint8)
    examples = [
        Example("", e[None], 0, 0.00387, 0.0246, *unbounded(may.shape[1]), may) for e in images
    ]
    assert list(coverage(score_examples(segmenter, examples)[0]).values()) == [0.5, 0.5, 0.5, 0]


def test_confidence_intervals_resample_people_and_not_bscans():
    def width(copies, are_people):
        values = np.repeat(np.arange(8.0), copies).tolist()
        people = list(map(str, range(len(values)) if are_people else values))
        whole, low, high = with_interval("", values, people, lambda v: {"": np.mean(v)}).values()
        assert low[""] < whole[""] == 3.5 < high[""]
        return high[""] - low[""]

    assert width(16, False) == width(1, True) > 3 * width(16, True)


def test_the_uncertainty_table_is_sorted_by_rising_uncertainty(segmenter, duke_folder):
    doubts = [
        row["mean doubt, µm"] for row in eval_doubt(segmenter, duke_folder).tables[0].rows.values()
    ]
    assert 0 < doubts[0] < doubts[2] < doubts[4]


def test_retouch_is_scored_by_vendor_and_volume_on_its_test_part(tmp_path):
    true, found = np.zeros((2, 2, 80, 60), np.uint8)
    true[:, :10, :10], found[:, :10, :5], found[:, 20, :5] = 2, 2, 1
    write_retouch(tmp_path, "TRAIN001", 0 * found, true)
    write_retouch(tmp_path, "TRAIN016", true, true)
    write_retouch(tmp_path, "TRAIN070", found, true, "0.01 0.004 0.1")
    tables = {
        table.title: table.rows["This model"] for table in eval_retouch(Echo(), tmp_path).tables
    }
    assert tables["RETOUCH, Cirrus: Dice"] == {"SRF": 1, "all": 1}
    assert tables["RETOUCH, Topcon: Dice"]["SRF"] == pytest.approx(2 / 3)
    assert tables["RETOUCH, Topcon: volume error, mm³"]["SRF"] == pytest.approx(100 * 4e-6)


def test_a_healthy_eye_is_wet_if_a_cube_of_such_bscans_would_be(tmp_path):
    images = np.zeros((2, 80, 60), np.uint8)
    surfaces = Echo().segment(images, 0, 0).surfaces + 1
    np.savez(tmp_path / "subject_06.npz", images=images, surfaces=surfaces)
    images[0, :10, :5] = 1
    np.savez(tmp_path / "subject_07.npz", images=images, surfaces=surfaces)
    assert eval_tian(Echo(), tmp_path).tables[0].rows["This model"] == {
        "mean surface error, µm": pytest.approx(3.87),
        "B-scans": 4,
        "with fluid": 1,
        "with IRF or SRF": 1,
        "eyes called wet": 1,
        "most IRF and SRF, nL": round(50 * 3.87 * 11.33 * 3 / 1000, 1),
    }


def test_nr206_is_scored_by_its_colors(tmp_path):
    colors = np.zeros((80, 60, 3), np.uint8)
    colors[:5], colors[5:20] = (255, 0, 0), (128, 128, 0)
    for kind, pixels in (("images", 0 * colors), ("labels", colors)):
        (tmp_path / kind).mkdir()
        Image.fromarray(pixels).save(tmp_path / kind / "a.png")
    row = eval_nr206(Echo(), tmp_path).tables[0].rows["This model"]
    assert (row["RNFL Dice"], row["GCIPL Dice"]) == pytest.approx((10 / 15, 20 / 25))


def test_a_ring_is_scored_as_the_service_measures_it(segmenter, analyzer, tmp_path):
    ring = make_ring_phantom(shape=(320, 768))
    lines, volume = ring.surfaces[0, :2].copy(), ring.volume
    true_um = np.diff(lines, axis=0).mean() * 3.87
    lines[:, 60:64] = np.nan  # as at a vessel
    sizes = {"axial_mm": volume.raster.axial_mm, "diameter_mm": 3.5}
    np.savez(tmp_path / "a.npz", image=volume.bscans[0], surfaces=lines, **sizes)
    errors, losses = (table.rows["a"] for table in eval_rings(segmenter, tmp_path).tables)
    reported_um = analyzer.analyze(volume).findings.thickness_um["pRNFL"]["global"]
    assert errors["global"] == pytest.approx(reported_um - true_um, abs=0.05)
    assert list(losses.values()) == pytest.approx([6, 20, 40], rel=0.1)
    np.savez(tmp_path / "a.npz", image=0 * volume.bscans[0], surfaces=lines, **sizes)
    with pytest.raises(UserError, match=r"a\.npz fails quality"):
        eval_rings(segmenter, tmp_path)


def test_posterizing_gives_the_expected_gray_levels():
    ramp = np.arange(256, dtype=np.uint8)
    assert np.unique(posterize(ramp, 6, 0)).tolist() == [0, 51, 102, 153, 204, 255]
    assert np.unique(posterize(ramp, 8, 0.25)).tolist() == [0, 73, 109, 146, 182, 219, 255]


def test_posterizing_hardly_moves_the_phantoms_gcipl(segmenter, wide_phantom):
    shifts = gcipl_shifts(segmenter, wide_phantom.volume.bscans[:1])
    assert 0 < abs(shifts["16 levels"]) < 0.5


def test_a_cube_at_cirrus_pixel_size_measures_the_same(analyzer, phantom, analysis):
    other = zone_thickness(
        analyzer.analyze(resample_cube(phantom.volume, 0.001955, 0.011742)).retina
    )
    assert other["total"] == pytest.approx(analysis.findings.thickness_um["total"], abs=2)
    assert other["GCIPL"] == pytest.approx(analysis.findings.thickness_um["GCIPL"], abs=1)
