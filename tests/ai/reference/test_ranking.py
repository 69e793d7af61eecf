"""Which scans a reference ranks, its deviation map, and its stored formats."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ai.core.checkpoints import Checkpoints
from ai.core.codes import Caution, CautionCode
from ai.core.errors import UserError
from ai.core.norms import Band
from ai.core.ring import GLOBAL, PRNFL, SECTORS, Ring
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.models.cards import SegmenterCard
from ai.models.reference_folder import check_reference, load_references
from ai.reference.deviation import fit_map
from ai.reference.zones import HealthyEye
from tests.support import eyes
from tests.support.findings import measured
from tests.support.rings import ring_phantom

# Fitted to 60 simulated people aged 20 to 79, with the phantom's maps and circles of 3.5 mm.
FORMAT_1 = Path(__file__).parents[2] / "stored/reference-format-1"
SHIPPED = SegmenterCard.read(SHIPPED_SEGMENTER).sha256


@pytest.fixture(scope="module")
def site():
    return load_references(FORMAT_1)


def ring(um=100.0, diameter_mm=3.5, **sectors):
    values = {"ring": Ring(diameter_mm=diameter_mm, frame=1), "fluid_nl": None}
    thickness = {PRNFL: {GLOBAL: um} | dict.fromkeys(SECTORS) | sectors}
    return measured().model_copy(update=values | {"thickness_um": thickness})


def test_a_stored_reference_ranks_a_cube_and_maps_it(site, small_analysis, small_cube):
    findings, retina, own = (
        small_analysis.findings,
        small_analysis.retina,
        site.site.segmenter_sha256,
    )
    young, old = (
        site.rank_cube(findings, retina, replace(small_cube, age=e), own) for e in (25, 75)
    )
    assert young[0].reference.startswith("60 people aged 21 to 78")
    medians = [norms.ranks["GCIPL"]["inner_nasal"].limits_um[50] for norms, _ in (young, old)]
    assert medians[0] - medians[1] == pytest.approx(10.9, abs=0.11)
    assert "outer_nasal" not in young[0].ranks["GCIPL"]
    assert (old[1].um - young[1].um).mean() > 5
    assert young[1].um.mean() == pytest.approx(-5, abs=2)
    assert load_references(None).rank_cube(findings, retina, small_cube, own) == (None, None)


@pytest.mark.parametrize(
    ("volume", "irf", "segmenter", "words"),
    [
        ({"age": None}, 0, None, "patient's age"),
        ({"age": 20.9}, 0, None, "ages 21 to 78, and the patient is 20"),
        ({"age": 79}, 0, None, "ages 21 to 78"),
        ({"age": 40}, 6, None, "fluid"),
        ({"age": 40, "manufacturer": "Carl Zeiss Meditec"}, 0, None, "another make"),
        ({"age": 40}, 0, "other", "another segmenter"),
    ],
)
def test_a_cube_that_the_reference_does_not_fit_gets_only_a_reason(
    site, small_analysis, small_cube, volume, irf, segmenter, words
):
    scan, by = replace(small_cube, **volume), segmenter or site.site.segmenter_sha256
    norms, deviation = site.rank_cube(measured(irf=irf), small_analysis.retina, scan, by)
    assert (norms.ranks, deviation) == ({}, None)
    assert words in norms.reason


def test_the_shipped_reference_ranks_only_spectralis_circles_of_its_size(small_cube):
    shipped, volume = load_references(None), replace(small_cube, age=50)
    for um, band in {
        60: Band.BELOW_1,
        80: Band.BELOW_5,
        100: Band.WITHIN,
        130: Band.ABOVE_95,
    }.items():
        norms = shipped.rank_ring(ring(um, 3.41, temporal=70.0), volume, SHIPPED)
        assert {zone: rank.band for zone, rank in norms.ranks[PRNFL].items()} == {
            GLOBAL: band,
            "temporal": Band.WITHIN,
        }
    assert "clinic patients" in norms.reference
    assert "own software" in norms.reference
    refused = {
        "of 3.5 mm, not 4.10": (ring(diameter_mm=4.1), volume, SHIPPED),
        "fluid on": (
            ring().with_cautions([Caution(CautionCode.FLUID_ON_RING, "")]),
            volume,
            SHIPPED,
        ),
        "another make": (ring(), replace(volume, manufacturer="Topcon"), SHIPPED),
        "another segmenter": (ring(), volume, "other"),
        "ages 9 to 87": (ring(), replace(volume, age=95), SHIPPED),
    }
    for words, arguments in refused.items():
        assert words in (norms := shipped.rank_ring(*arguments)).reason
        assert not norms.ranks


def test_a_sites_rings_come_before_the_shipped_ones_where_they_apply(site, small_cube):
    volume = replace(small_cube, age=50)
    for segmenter, used in ((SHIPPED, site.site), ("other", site.shipped)):
        both = replace(site, site=replace(site.site, segmenter_sha256=segmenter))
        norms = both.rank_ring(ring(), volume, SHIPPED)
        assert (norms.reference_sha256, bool(norms.ranks)) == (used.sha256, True)


def test_the_analyzer_ranks_cubes_and_rings(site, analyzer, small_cube, monkeypatch):
    own = replace(site.site, segmenter_sha256=SHIPPED)
    monkeypatch.setattr(analyzer, "_references", replace(site, site=own))
    cube, circle = (
        analyzer.analyze(replace(e, age=50)) for e in (small_cube, ring_phantom().volume)
    )
    assert cube.findings.norms.ranks["GCIPL"]["inner_nasal"].band == Band.WITHIN
    assert abs(cube.deviation.um).mean() < 1.5
    assert [*circle.findings.norms.ranks[PRNFL]] == [GLOBAL]


def test_the_check_refuses_a_reference_of_another_segmenter():
    assert "Only rings" in check_reference(None, SHIPPED_SEGMENTER)
    with pytest.raises(UserError, match="fitted with another segmenter"):
        check_reference(FORMAT_1, FORMAT_1.parent / "segmenter-format-1/segmenter")
    with pytest.raises(UserError, match="model card"):
        check_reference(SHIPPED_SEGMENTER, SHIPPED_SEGMENTER)


def test_the_deviation_map_is_calibrated_and_finds_a_patch_of_thinning():
    rng = np.random.default_rng(0)

    def person(k, loss=lambda x, y: 0):
        age, scale, tilt = rng.uniform(20, 70), rng.normal(1, 0.05), rng.normal(0, 1)
        maps = eyes.eye(
            lambda x, y: (scale - 0.003 * (age - 45)) * (1 - loss(x, y)),
            rng.normal(0, 0.05),
            bscans=13,
            tilt=tilt,
        )
        return HealthyEye(str(k), age, {}), maps

    cohort = [person(k) for k in range(60)]
    atlas = fit_map(cohort, Checkpoints())
    held_out = (atlas.deviation(maps, eye.age) for eye, maps in map(person, range(60)))
    bands = np.concatenate([each.bands for each in held_out if each])
    assert 0.005 < np.mean(bands == list(Band).index(Band.BELOW_5)) < 0.13
    assert list(Band).index(Band.BELOW_1) not in bands

    patchy = eyes.eye(lambda x, y: 1 - 0.4 * np.exp(-((x + 1.2) ** 2 + y**2) / 0.16), bscans=13)
    found = atlas.deviation(patchy, 45)
    mm = np.hypot(*(found.points - (-1.2, 0)).T)
    assert {*found.bands[mm < 0.25]} == {list(Band).index(Band.BELOW_5)}
    assert {*found.bands[mm > 1]} == {list(Band).index(Band.WITHIN)}
    assert found.um.min() < -20

    frame = replace(patchy.frame, raster=replace(patchy.frame.raster, knows_up=False))
    assert atlas.deviation(unoriented := replace(patchy, frame=frame), 45) is None
    assert atlas.deviation(eyes.eye(bscans=5), 45) is None
    assert fit_map([*cohort[:39], (cohort[39][0], unoriented)], Checkpoints()) is None
