"""Matching and storing vessel patterns, on random retinas. test_visits.py adds the network."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from ai.comparison.same_eye import Alignment, VesselPattern, match_patterns
from ai.core.eye_match import EyeMatch
from ai.core.volume import Raster
from ai.measure.maps import FovealFrame

RASTER = Raster(0.125, 0.004, 0.04)
UNSURE = Alignment(EyeMatch.UNSURE, 0.0)


@cache
def retina(seed):
    """Four maps of 12 x 12 mm at 0.05 mm, of which the first two agree, as they do at vessels."""
    noise = np.random.default_rng(seed).normal(size=(4, 241, 241))
    noise[1] += noise[0]
    maps = ndimage.gaussian_filter(noise, (0, 1.5, 1.5))
    return maps / maps.std((1, 2), keepdims=True)


def scan(seed=0, raster=RASTER, side_mm=6, shift=(0, 0), turn_deg=0, scale=1, flip=False):
    """Scan a retina whose fovea lies `shift` from the middle. Return the pattern and the fovea."""
    shape = round(side_mm / raster.between_mm), round(side_mm / raster.lateral_mm)
    steps = raster.between_mm, raster.lateral_mm
    middle = (shape[0] - 1) / 2, (shape[1] - 1) / 2
    fovea = FovealFrame(raster, *(middle + np.divide(shift, steps)))
    x, y = fovea.positions(shape)
    points = (x + 1j * (-y if flip else y)) * np.exp(1j * np.radians(turn_deg)) * scale / 0.05
    at = [points.imag + 120, points.real + 120]
    maps = np.array([ndimage.map_coordinates(each, at, order=1) for each in retina(seed)])
    return VesselPattern.of(maps, raster, middle, (0, 0), (1, 1)), fovea


rasters = st.builds(
    Raster,
    between_mm=st.floats(0.09, 0.25),
    axial_mm=st.just(0.004),
    lateral_mm=st.floats(0.032, 0.05),
    angle_deg=st.floats(-45, 135),
)
shifts = st.tuples(*[st.floats(-0.5, 0.5)] * 2)


@settings(max_examples=20)
@given(rasters, rasters, shifts, shifts, st.floats(-10, 10), st.floats(0.95, 1.05), st.booleans())
def test_the_grid_is_carried_to_the_same_spot(one, other, here, there, turn_deg, scale, flip):
    other = replace(other, knows_up=False, angle_deg=0) if flip else other
    earlier, before = scan(0, one, 6, here)
    later, after = scan(0, other, 6, there, turn_deg, scale, flip)
    found = match_patterns(replace(earlier, center=before.center), later)
    assert found.verdict == EyeMatch.SAME
    assert after.distance_to(FovealFrame(other, *found.center)) < 0.05
    back = match_patterns(replace(later, center=after.center), earlier)
    assert before.distance_to(FovealFrame(one, *back.center)) < 0.05


def test_two_retinas_differ_in_either_order():
    one, other = scan(0)[0], scan(1)[0]
    found = match_patterns(one, other)
    assert (found.verdict, found.center) == (EyeMatch.DIFFERENT, None)
    assert match_patterns(other, one) == found


def test_superior_and_inferior_are_swapped_only_if_the_header_leaves_it_open():
    assert match_patterns(scan()[0], scan(flip=True)[0]).verdict == EyeMatch.DIFFERENT


def test_a_faint_or_unreadable_pattern_decides_nothing():
    clear = scan()[0]
    for maps in (clear.maps()[[0, 2, 1, 3]], clear.maps() * 0, clear.maps() * np.nan):
        faint = VesselPattern.of(maps, RASTER, clear.center, clear.first, clear.step)
        assert match_patterns(clear, faint) == match_patterns(faint, faint) == UNSURE


def test_a_small_overlap_or_crossed_rasters_never_show_two_eyes():
    whole = scan()[0]
    assert match_patterns(whole, scan(side_mm=2)[0]) == UNSURE
    assert match_patterns(whole, scan(side_mm=3)[0]).verdict == EyeMatch.SAME
    for other in (scan(1, side_mm=3), scan(1, replace(RASTER, angle_deg=90))):
        assert match_patterns(whole, other[0]).verdict == EyeMatch.UNSURE


def test_a_pattern_is_stored_exactly_and_damage_is_refused():
    pattern = scan(raster=replace(RASTER, knows_up=False))[0]
    stored = pattern.to_bytes()
    assert VesselPattern.from_bytes(stored) == pattern
    for damaged in (b"", stored[:40], stored[:-9]):
        with pytest.raises(ValueError, match="damaged"):
            VesselPattern.from_bytes(damaged)
    with pytest.raises(ValueError, match="unknown format 2"):
        VesselPattern.from_bytes(b"\2" + stored[1:])
