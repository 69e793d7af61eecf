"""Zone thickness, volumes and the fovea's position, on maps with known values."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ai.core.findings import is_wet
from ai.core.volume import Raster
from ai.fshape.eye_maps import NotAssessableError, check_dry
from ai.measure import zones
from ai.measure.fluid import fluid_in_circles, fluid_volumes
from ai.measure.fovea import find_fovea
from ai.measure.maps import FovealFrame, smooth
from ai.measure.retina import Retina
from ai.measure.thickness import annulus_minimum, zone_means, zone_names, zone_volumes
from ai.segmentation.result import Readable, Segmentation

SHAPE = (91, 181)
# The centroid of a sector: 2/3 (R³ - r³) / (R² - r²) sin(a) / a, for the half-angle a.
INNER_CENTROID_MM = 2 / 3 * (1.5**3 - 0.5**3) / (1.5**2 - 0.5**2) * np.sin(np.pi / 4) / (np.pi / 4)


def frame(**options):
    return FovealFrame(Raster(0.1, 0.004, 0.05, **options), 45, 90)


def test_the_zones_tile_their_areas():
    assert sum(zones.ETDRS.values()).max() == 1
    assert sum(zones.ETDRS.values()).sum() * 0.02**2 == pytest.approx(np.pi * 9, rel=1e-3)
    whole, *sectors = zones.ANNULUS.values()
    assert (sum(sectors) == whole).all()
    assert whole.sum() * 0.02**2 == pytest.approx(np.pi * (2.4 * 2 - 0.6 * 0.5), rel=1e-3)


def test_columns_run_nasally_and_bscans_superiorly():
    bscan, column = np.indices(SHAPE)
    slope = 100.0 * (column - 90) * 0.05 + 10 * (bscan - 45) * 0.1
    means = zone_means(slope, frame(), with_annulus=True)
    assert means["inner_nasal"] == pytest.approx(100 * INNER_CENTROID_MM, abs=0.2)
    assert means["inner_superior"] == pytest.approx(10 * INNER_CENTROID_MM, abs=0.2)
    assert means["inner_temporal"] == pytest.approx(-100 * INNER_CENTROID_MM, abs=0.2)
    assert means["annulus_superior_nasal"] > means["annulus_inferior_nasal"] > 0


@given(st.floats(-45, 135))
def test_a_tilted_or_vertical_raster_gives_the_same_zones(degrees):
    bscan, column = np.indices(SHAPE)
    place = ((column - 90) * 0.05 + 1j * (bscan - 45) * 0.1) * np.exp(1j * np.radians(degrees))
    tilted = frame(angle_deg=degrees)
    means = zone_means(100 * place.real + 10 * place.imag, tilted, with_annulus=False)
    assert means["inner_nasal"] == pytest.approx(100 * INNER_CENTROID_MM, abs=0.2)
    assert means["inner_inferior"] == pytest.approx(-10 * INNER_CENTROID_MM, abs=0.2)
    assert np.allclose(tilted.positions(SHAPE), [place.real, place.imag])


def test_a_zone_that_is_not_covered_or_not_readable_is_withheld():
    values = np.full((71, 181), 300.0)  # it ends 2.55 mm above the fovea
    values[40:50, 104:114] = np.nan
    means = zone_means(values, frame(), with_annulus=False)
    assert {zone for zone, um in means.items() if um is None} == {"outer_superior", "inner_nasal"}
    assert set(means.values()) == {None, 300.0}


def test_an_unknown_vertical_direction_withholds_only_superior_and_inferior_zones():
    means = zone_means(np.ones(SHAPE), frame(knows_up=False), with_annulus=True)
    assert {zone for zone, um in means.items() if um} == {
        "center", "inner_nasal", "inner_temporal", "outer_nasal", "outer_temporal", "annulus",
    }  # fmt: skip


def test_the_annulus_minimum_is_the_thinnest_spoke_without_a_gap():
    x, y = frame().positions(SHAPE)
    values = 90 - 10 * np.hypot(x, y)  # a horizontal spoke's centroid is 1.68 mm out
    assert annulus_minimum(values, frame()) == pytest.approx(73.2, abs=0.1)
    values[(abs(y) < 0.15) & (x > 0.6) & (x < 1.2)] = np.nan  # what is left of these would be 71.3
    assert annulus_minimum(values, frame()) == pytest.approx(73.2, abs=0.1)
    values[abs(np.degrees(np.arctan2(y, x)) - 90) < 10] -= 30
    assert annulus_minimum(values, frame()) == pytest.approx(46, abs=0.1)


def test_the_minimum_and_the_round_annulus_need_their_area_scanned(analysis, small_analysis):
    whole, small = (each.findings.thickness_um for each in (analysis, small_analysis))
    assert all(list(um) == zone_names(name) for name, um in whole.items())
    gcipl = whole["GCIPL"]
    sectors = [gcipl[zone] for zone in zones.ANNULUS]
    assert min(sectors) - 10 < gcipl["annulus_minimum"] < min(sectors)
    assert gcipl["outer_nasal"] < gcipl["annulus_1_to_5mm"] < gcipl["annulus"]
    assert small["GCIPL"]["annulus_minimum"] is small["INL"]["annulus_1_to_5mm"] is None
    assert zones.area_mm2(*zones.ROUND_ANNULUS.values()) == pytest.approx(np.pi * 6, rel=1e-3)


@given(st.floats(15, 75), st.floats(30, 150))
def test_the_fovea_is_found_between_bscans(bscan, column):
    raster = frame().raster
    pit = 1 - np.exp(-((FovealFrame(raster, bscan, column).distance(SHAPE) / 0.55) ** 2))
    found = find_fovea(25 * pit + 5, 80 * pit + 8, raster)
    assert found.bscan == pytest.approx(bscan, abs=0.2)
    assert found.column == pytest.approx(column, abs=0.4)


def test_no_fovea_is_found_in_a_flat_retina_at_a_disc_or_beyond_the_edge():
    raster, flat = frame().raster, np.full(SHAPE, 50.0)
    cup = 1 - np.exp(-((frame().distance(SHAPE) / 0.55) ** 2))
    outside = 1 - np.exp(-((FovealFrame(raster, -1, 90).distance(SHAPE) / 0.55) ** 2))
    assert find_fovea(flat / 2, flat, raster) is None
    assert find_fovea(120 * cup + 5, 40 * cup + 5, raster) is None
    assert find_fovea(25 * outside + 5, 80 * outside + 8, raster) is None


def test_layers_that_end_at_the_edge_are_not_mistaken_for_the_fovea():
    shallow = 1 - 0.6 * np.exp(-((frame().distance(SHAPE) / 0.4) ** 2))
    shallow[:, -9:] = 0.05
    found = find_fovea(25 * shallow, 80 * shallow, frame().raster)
    assert (found.bscan, found.column) == pytest.approx((45, 90), abs=0.2)


def test_fluid_volume_counts_readable_voxels_in_nanolitres():
    fluid, readable = np.zeros((2, 100, 20), np.uint8), np.ones((2, 20), bool)
    fluid[0, :50, :10], fluid[1, :10] = 1, 3
    readable[1, 10:] = False
    retina = Retina(
        Segmentation(None, fluid, None, None, None), Readable(None, None, readable), frame()
    )
    assert fluid_volumes(retina) == {"IRF": 10.0, "SRF": 0.0, "PED": 2.0}


def test_fluid_in_an_unreadable_macula_withholds_the_score():
    fluid, readable = np.zeros((SHAPE[0], 50, SHAPE[1]), np.uint8), np.ones(SHAPE, bool)

    def retina():
        return Retina(
            Segmentation(None, fluid, None, None, None), Readable(None, None, readable), frame()
        )

    fluid[40, :, 170:], readable[40, 170:] = 1, False
    check_dry(retina())
    fluid[40, :, 100:110], readable[40, 100:110] = 2, False
    with pytest.raises(NotAssessableError, match="unreadable"):
        check_dry(retina())


def test_a_raised_rpe_alone_is_not_wet():
    assert not is_wet({"IRF": 2.0, "SRF": 2.9, "PED": 900.0})
    assert is_wet({"IRF": 2.0, "SRF": 3.0, "PED": 0.0})


def slab(shape):
    """200 µm of retina, with 40 µm of IRF all over it and a speck of SRF 2 mm from the fovea."""
    rows = np.linspace(5, 55, 8, dtype=np.float32)
    fluid = np.zeros((shape[0], 60, shape[1]), np.uint8)
    fluid[:, 10:20], fluid[shape[0] // 2, 30:40, 128:133] = 1, 2
    surfaces, everywhere = np.tile(rows[:, None], (shape[0], 1, shape[1])), np.ones(shape, bool)
    place = FovealFrame(Raster(0.1, 0.004, 0.05), shape[0] // 2, 90)
    return Retina(
        Segmentation(surfaces, fluid, None, None, None), Readable(*[everywhere] * 3), place
    )


def test_volumes_are_those_of_cylinders_about_the_fovea():
    areas, retina = np.pi * np.array([0.5, 1.5, 3]) ** 2, slab(SHAPE)
    assert list(zone_volumes(retina)["total"].values()) == pytest.approx(0.2 * areas[1:], rel=2e-3)
    nl = {name: list(circles.values()) for name, circles in fluid_in_circles(retina).items()}
    assert nl["IRF"] == pytest.approx(40 * areas, rel=1e-2)
    assert (nl["SRF"], nl["PED"]) == ([0, 0, 1.0], [0, 0, 0])


def test_a_circle_that_is_not_wholly_scanned_has_no_volume():
    retina = slab((45, 181))
    for found in (zone_volumes(retina)["total"], fluid_in_circles(retina)["IRF"]):
        assert found["within_3mm"] > 0
        assert found["within_6mm"] is None


@pytest.mark.parametrize("sigma_mm", [0.004, 0.15, 9])
def test_smoothing_is_a_gaussian_that_ignores_gaps(sigma_mm):
    rng, raster = np.random.default_rng(0), Raster(0.12, 0.004, 0.011)
    values = np.where(rng.random((9, 300)) < 0.2, np.nan, rng.normal(300, 30, (9, 300)))
    blur = partial(ndimage.gaussian_filter, sigma=sigma_mm / np.r_[0.12, 0.011], mode="constant")
    weight = blur(np.isfinite(values) * 1.0)
    expected = blur(np.nan_to_num(values)) / np.where(weight > 1e-3, weight, np.nan)
    np.testing.assert_allclose(smooth(values, raster, sigma_mm), expected, atol=1e-6)
