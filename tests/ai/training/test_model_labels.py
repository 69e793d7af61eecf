"""Model-labelled and sketched training labels, and the archive that packs training data."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ai.core.anatomy import BM, ILM, RNFL_GCL, Fluid
from ai.core.errors import UserError
from ai.datasets.example import FAR, AllowedClasses, Example, unbounded
from ai.datasets.readers import READERS
from ai.segmentation.result import Doubt, Segmentation
from ai.training.model_labels import with_ilm_alone, with_model_labels
from ai.training.sketches import read_sketches, with_sketch
from benchmarks.packing import cropped, pack_readers, write_pack


@pytest.fixture
def unlabelled(wide_phantom):
    bscan = wide_phantom.volume.bscans[1]
    fluid = np.full(bscan.shape, AllowedClasses.ANY, np.uint8)
    bounds = unbounded(bscan.shape[1])
    return Example("p", bscan[None], 0, 0.00387, 0.01133, *bounds, fluid, has_layers=False)


def teacher_of(*views):
    """A stub teacher that finds these surfaces, unmirrored and then mirrored, and no fluid."""
    waiting = [views[0], views[1][:, ::-1]]

    def segment(stack, *_):
        ones = np.ones((1, stack.shape[2]), np.float32)
        fluid, doubt = np.zeros(stack.shape, np.uint8), Doubt(ones, None, None)
        return Segmentation(waiting.pop(0)[None], fluid, ones, ones > 0, ones, doubt)

    return SimpleNamespace(segment=segment)


def test_the_shipped_model_labels_the_phantom_as_it_was_drawn(unlabelled, segmenter, wide_phantom):
    found = with_model_labels(unlabelled, segmenter, 3)
    middle = (found.highest + found.lowest) / 2
    assert np.median(np.abs(middle - wide_phantom.surfaces[1])) < 1.5
    assert (found.fluid == AllowedClasses.DRY).mean() > 0.9
    assert (with_ilm_alone(found, unlabelled).lowest[ILM + 1 :] == FAR).all()


def test_model_labels_are_dropped_where_views_disagree_and_outlines_override_them(
    unlabelled, wide_phantom
):
    true, other = wide_phantom.surfaces[1], wide_phantom.surfaces[1].copy()
    other[RNFL_GCL, 100:150] += 20
    unlabelled.fluid[150:155, 300:310] = AllowedClasses.IRF
    found = with_model_labels(unlabelled, teacher_of(true, other), 2)
    assert (found.lowest[RNFL_GCL, 100:150] == FAR).all()
    assert found.lowest[RNFL_GCL, 200:] == pytest.approx(true[RNFL_GCL, 200:], abs=0.5)
    assert (found.fluid[150:155, 300:310] == AllowedClasses.IRF).all()
    assert found.mistakes.sum() == 50


def test_the_bm_label_is_interpolated_under_a_lifted_rpe(unlabelled, wide_phantom):
    true, lifted = wide_phantom.surfaces[1], wide_phantom.surfaces[1].copy()
    lifted -= 25 * (1 - ((np.arange(true.shape[1]) - 250) / 35) ** 2).clip(0)
    found = with_model_labels(unlabelled, teacher_of(lifted, lifted), 2)
    assert found.highest[BM, 250] < true[BM, 250] < found.lowest[BM, 250]
    assert found.highest[BM, 250] > lifted[BM, 250] + 15


def test_a_sketch_bounds_the_bm_and_labels_fluid_but_outlines_override_it(unlabelled, tmp_path):
    table = tmp_path / "lines.csv"
    table.write_text(
        "Name;Line;Points\na;srf;100:150 150:90 200:150\na;BM;50:160 150:160 300:160\n"
    )
    unlabelled.fluid[120, 150] = AllowedClasses.DRY
    found = with_sketch(unlabelled, read_sketches(table)["a"])
    assert found.highest[BM, 200] < 160 < found.lowest[BM, 200] < found.highest[BM, 200] + 10
    assert found.lowest[BM, [49, 301]].tolist() == [FAR, FAR]
    assert found.fluid[[80, 110, 120, 155], 150].tolist() == [
        AllowedClasses.ANY,
        AllowedClasses.SRF,
        AllowedClasses.DRY,
        AllowedClasses.ANY,
    ]
    assert found.highest[BM - 1, 150] > 140 > found.highest[BM - 1, 250]
    table.write_text("name,line,points\na,BM,50:160 20:160\n")
    with pytest.raises(UserError, match=r"Line 2 .* left to right"):
        read_sketches(table)


def test_a_pack_round_trips_labels_exactly_and_pixels_approximately(
    unlabelled, wide_phantom, tmp_path
):
    surfaces = wide_phantom.surfaces[1]
    whole = replace(unlabelled, highest=surfaces, lowest=surfaces, outlined=frozenset({Fluid.PED}))
    write_pack({"unal": [cropped(whole, slice(40, 200))]}, path := tmp_path / "pack.zip", 10**6)
    reader = pack_readers(path, READERS)["unal"]
    assert reader.split(tmp_path) == (["p"], [])
    (found,) = reader.examples(tmp_path, ["p"])
    assert found.highest == pytest.approx(surfaces - 40)
    assert (found.outlined, found.has_layers, found.axial_mm) == ({Fluid.PED}, False, 0.00387)
    assert np.abs(found.image - whole.image[40:200].astype(int)).mean() < 3
    with pytest.raises(UserError, match="do not fit"):
        write_pack({"unal": [whole]}, path, 1000)
