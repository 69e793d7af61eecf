"""The network's architectures, and the preparation of their input."""

import numpy as np
import pytest
import torch

from ai.network.design import Design
from ai.network.mdan_unet import MdanUnet, _unfold
from ai.segmentation.network_input import histogram_of, prepare_input
from ai.segmentation.prepare import prepare
from ai.training.recipe import SHIPPED_RECIPES, read_recipe

SPACING = 0.00387, 0.01133


@pytest.mark.parametrize(("width", "parameters"), [(16, 3_765_484), (32, 15_025_020)])
def test_mdan_unet_with_nine_classes_has_the_papers_parameter_count(width, parameters):
    assert sum(p.numel() for p in MdanUnet(width, fluid_classes=0).parameters()) == parameters


def test_unet_plus_plus_has_the_size_that_the_paper_rounds_to():
    network = MdanUnet(32, read_recipe("compare-unetpp").design, fluid_classes=0)
    assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(9.16, abs=5e-3)


@pytest.mark.parametrize("recipe", sorted(path.stem for path in SHIPPED_RECIPES.glob("*.toml")))
def test_every_design_gives_halving_outputs_that_reach_every_parameter(recipe):
    design = read_recipe(recipe).design
    network = MdanUnet(2, design)
    outputs = network(torch.rand(2, design.slices, 32, 64), sides=True)
    assert len(outputs) == (len(design.growth) if design.side_outputs else 1)
    for level, (regions, fluids) in enumerate(outputs):
        assert fluids.shape[1:] == (4, 32 >> level, 64 >> level)
        assert regions.shape[1:] == (9, 32 >> level, 64 // design.fold[1] >> level)
    sum(logits.sum() for each in outputs for logits in each).backward()
    assert all(p.grad is not None for p in network.parameters())


@pytest.mark.parametrize("fold", [(1, 1), (2, 4), (4, 4)])
def test_unfolding_puts_each_pixel_back_where_it_was(fold):
    image = torch.rand(2, 3, 16, 32)
    cells = MdanUnet(2, Design(slices=3, fold=fold))._fold(image)
    assert cells.shape == (2, 3 * fold[0] * fold[1], 16 // fold[0], 32 // fold[1])
    assert (_unfold(cells, *fold) == image).all()


def test_three_slice_input_uses_the_neighbours_and_repeats_an_end_bscan(wide_phantom):
    stack = wide_phantom.volume.bscans
    first, second = (prepare(bscan, *SPACING).image for bscan in stack[:2])
    view = prepare_input(MdanUnet(2, Design(slices=3)), stack, 0, *SPACING)
    assert (view.slices == [first, first, second]).all()


def test_the_median_across_bscans_removes_what_only_one_shows(wide_phantom):
    stack = wide_phantom.volume.bscans[[0, 1, 0]]
    view = prepare_input(MdanUnet(2, Design(median_across=True)), stack, 1, *SPACING)
    assert (view.slices[0] == prepare(stack[0], *SPACING).image).all()


def test_histogram_matching_undoes_another_devices_gray_scale(wide_phantom):
    bscan, network = wide_phantom.volume.bscans[0], MdanUnet(2, Design(match_histogram=True))
    network.histogram.copy_(torch.from_numpy(histogram_of(bscan, *SPACING)))
    view = prepare_input(network, bscan[None] ** 2.0, 0, *SPACING)
    assert np.abs(view.slices[0] - prepare(bscan, *SPACING).image).mean() < 0.01
