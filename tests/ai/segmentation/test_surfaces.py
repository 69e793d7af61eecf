"""Preparing B-scans, and decoding the network's output into surfaces and fluid."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ai.segmentation.prepare import prepare, resample_surfaces
from ai.segmentation.result import layer_labels
from ai.segmentation.signal import is_lit
from ai.segmentation.smoothing import smooth
from ai.segmentation.specks import drop_specks
from ai.segmentation.surfaces import _best_starts, decode, local_step_offsets, step_offsets

seeds = st.integers(0, 2**32 - 1)


def random_log_p(seed, shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(0, 3, shape)).log_softmax(0)


@given(seeds)
def test_surfaces_never_cross_for_any_network_output(seed):
    surfaces, confidence, _ = decode(random_log_p(seed, (9, 40, 6)))
    assert (surfaces.diff(dim=0) >= 0).all()
    assert ((confidence >= 0) & (confidence <= 1)).all()


@given(seeds)
def test_the_path_is_the_likeliest_ordered_one(seed):
    log_p = random_log_p(seed, (4, 7, 1))

    def likelihood(starts):
        return sum(log_p[sum(start <= row for start in starts), row, 0] for row in range(7))

    best = max(map(likelihood, combinations_with_replacement(range(8), 3)))
    assert likelihood(_best_starts(log_p)[:, 0].tolist()) == pytest.approx(best)


@given(seeds)
def test_a_boundary_is_found_to_a_fraction_of_a_pixel(seed):
    true = torch.from_numpy(5 + np.random.default_rng(seed).uniform(3, 9, (8, 5)).cumsum(0))
    below = (torch.arange(90)[:, None] - true[:, None] + 0.5).clamp(0, 1)
    shares = -torch.cat([torch.ones(1, 90, 5), below, torch.zeros(1, 90, 5)]).diff(dim=0)
    assert decode((shares + 1e-9).log())[0] == pytest.approx(true, abs=1e-3)


def test_depths_that_are_taken_for_vitreous_do_not_pull_the_retina_down():
    regions = torch.cat([torch.arange(9).repeat_interleave(5), torch.zeros(200, dtype=torch.long)])
    log_p = (20.0 * torch.nn.functional.one_hot(regions).T[..., None]).log_softmax(0)
    assert decode(log_p)[0][:, 0].tolist() == pytest.approx(np.arange(5, 45, 5) - 0.5, abs=0.01)


@given(seeds, st.integers(1, 30))
def test_smoothing_keeps_surfaces_in_order(seed, columns):
    surfaces, _, doubt = decode(random_log_p(seed, (9, 40, columns)))
    assert (np.diff(smooth(surfaces.numpy(), doubt.numpy()), axis=0) >= 0).all()


def test_smoothing_bridges_an_uncertain_stretch_and_keeps_a_confident_bump_or_tilt():
    tilted = (20 * np.arange(8)[:, None] + 0.7 * np.arange(200)).astype(np.float32)
    bumped, doubt = tilted.copy(), np.full(tilted.shape, 0.2, np.float32)
    bumped[2:4] += 6 * np.exp(-(((np.arange(200) - 100) / 10) ** 2))
    doubt[2, 75:125] = 3
    smoothed = smooth(bumped, doubt)
    assert smoothed[:3] == pytest.approx(tilted[:3], abs=1)
    assert smoothed[3:] == pytest.approx(bumped[3:], abs=0.2)


def test_a_speck_stays_only_beside_the_same_fluid_in_the_next_bscan():
    fluid = np.zeros((3, 60, 90), np.uint8)
    fluid[0, 10:40, 10:30] = 1  # a cyst
    fluid[1, 50, 31] = 1  # its edge
    fluid[1, 55, 20] = 2  # another kind
    fluid[1, 20, 70] = 1  # nothing beside it
    apart = fluid.copy()
    drop_specks(fluid, 0.004, 0.011, adjacent=True)
    drop_specks(apart, 0.004, 0.011, adjacent=False)
    assert np.argwhere(fluid[1]).tolist() == [[50, 31]]
    assert apart.sum((1, 2)).tolist() == [600, 0, 0]


def test_a_drop_of_the_membrane_to_the_sclera_is_detected_but_not_a_steep_slope():
    membrane = np.arange(100, dtype=np.float32) * 1.5
    assert not step_offsets(membrane).any()
    membrane[:10] += 25
    membrane[60:80] += 30
    assert np.flatnonzero(step_offsets(membrane)).tolist() == [*range(10), *range(60, 80)]
    assert np.flatnonzero(step_offsets(membrane) > 20).tolist() == [*range(10), *range(60, 80)]


def test_a_crossed_pixel_goes_to_the_layer_below():
    surfaces = np.array([1, 2.4, 3.6, 5, 5, 6, 7, 8], np.float32)[:, None]
    assert layer_labels(surfaces, 10)[:, 0].tolist() == [0, 1, 2, 2, 3, 5, 6, 7, 0, 0]


def test_resampling_keeps_the_edges_of_the_pixel_grid():
    edges = np.array([[-0.5] * 4, [99.5] * 4], np.float32)
    assert resample_surfaces(edges, (100, 4), (200, 8)).tolist() == [[-0.5] * 8, [199.5] * 8]


def test_gain_offset_and_white_padding_do_not_change_what_the_network_sees(phantom):
    bscan, spacing = phantom.volume.bscans[12], (0.00387, 0.0246)
    plain = prepare(bscan, *spacing)
    padded = bscan.copy()
    padded[:12] = 255
    for other in (bscan.astype(np.uint16) * 10 + 500, padded):
        seen = prepare(other, *spacing)
        assert seen.bright_rows == plain.bright_rows
        assert seen.image[seen.bright_rows] == pytest.approx(
            plain.image[plain.bright_rows], abs=1e-3
        )


def test_a_step_in_a_doubtful_stretch_breaks_that_stretch_and_not_the_columns_beyond():
    membrane, doubt = np.full(300, 100, np.float32), np.full(300, 0.4, np.float32)
    membrane[100:140] = np.linspace(140, 100, 40)  # it falls at once, and comes back gently
    assert (local_step_offsets(membrane, doubt)[:100] != 0).all()
    doubt[100:140] = 3
    broken = np.flatnonzero(local_step_offsets(membrane, doubt))
    assert (broken.min(), broken.max()) == (100, 133)


def test_a_shaded_side_of_a_bscan_cannot_show_fluid(wide_phantom):
    raster, image = wide_phantom.volume.raster, wide_phantom.volume.bscans[1].copy()
    image[:, 450:] //= 6
    lit = is_lit(prepare(image, raster.axial_mm, raster.lateral_mm))
    assert (lit[:430].all(), lit[480:].any()) == (True, False)
