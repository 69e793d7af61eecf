"""The macular region that a cohort shares, and the F-shapes sampled on it."""

import numpy as np
import pytest
import torch

from ai.core.anatomy import Layer
from ai.core.errors import UserError
from ai.fshape.focus import choose_focus
from ai.fshape.region import Region, common_region
from tests.support.eyes import STRIP, eye

WHOLE = Region(width_mm=4.8, height_mm=4.8, symmetric=False)


def test_the_whole_region_has_the_papers_size_and_a_hole():
    points, triangles = WHOLE.mesh()
    assert 4120 <= len(points) < 4200
    assert not (np.abs(points[triangles].mean(1)) < (0.37, 0.3)).all(1).any()


def test_the_region_is_what_the_cohort_covers():
    region = common_region([eye(bscans=7)] * 19 + [eye(bscans=3)], symmetric=False)
    assert region.width_mm == 4.8
    assert region.height_mm in (0.6, 0.7)
    assert region.is_covered_by(eye(bscans=7))
    assert not region.is_covered_by(eye(bscans=3))
    assert common_region([eye(bscans=61)], symmetric=False) == WHOLE


def test_the_region_shrinks_a_little_to_keep_an_eye():
    eyes = [eye(bscans=21)] * 19 + [eye(bscans=18)]
    assert common_region(eyes, symmetric=False).is_covered_by(eyes[-1])


def test_a_tilted_raster_covers_the_corners_of_its_region():
    tilted = eye(bscans=43, angle_deg=8)
    assert common_region([tilted], symmetric=False).is_covered_by(tilted)


def test_scans_with_no_region_in_common_are_refused():
    with pytest.raises(UserError, match="no region in common"):
        common_region([eye(bscans=1)], symmetric=False)


def test_a_small_unreadable_spot_is_filled_and_a_large_one_is_not():
    spotted, whole = eye(bscans=61), WHOLE.fshape(eye(bscans=61))
    spotted.layers_um[:, 43:47, 80:88] = np.nan
    assert WHOLE.is_covered_by(spotted)
    assert (WHOLE.fshape(spotted).signal - whole.signal).abs().max() < 6
    spotted.layers_um[:, 38:50, 74:98] = np.nan
    assert not WHOLE.is_covered_by(spotted)


def test_a_symmetric_region_cannot_tell_top_from_bottom():
    region = STRIP.model_copy(update={"symmetric": True})
    assert torch.allclose(region.fshape(eye(tilt=30)).signal, region.fshape(eye(tilt=-30)).signal)
    assert not torch.allclose(STRIP.fshape(eye(tilt=30)).signal, STRIP.fshape(eye(tilt=-30)).signal)


def test_another_layer_can_be_the_signal():
    inl, gcipl = (STRIP.fshape(eye(), layer) for layer in (Layer.INL, Layer.GCIPL))
    assert torch.equal(inl.vertices, gcipl.vertices)
    assert torch.allclose(6 * inl.signal + gcipl.signal, 1000 * inl.vertices[:, 2])


def test_the_focus_selects_the_area_where_the_groups_differ():
    points = WHOLE.mesh()[0]
    x, y = np.abs(points).T
    ring = (np.maximum(x / 1.5, y / 1.0) <= 1) & (np.maximum(x / 0.8, y / 0.6) >= 1)
    held = choose_focus(points, np.stack([0.0 * ring, ring]), np.array([False, True])).contains(
        points
    )
    assert held[ring].mean() >= 0.9
    assert held[~ring].mean() < 0.02
