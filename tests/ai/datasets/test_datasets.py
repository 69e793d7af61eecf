"""The readers of the labelled data sets, on synthetic files in each set's layout."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from ai.core.anatomy import BM, ILM, ISE_OS, ISM_ISE, SEGMENTS, Fluid, Layer
from ai.core.errors import UserError
from ai.datasets import cubes, diagnosed, duke, jhu, kermany, retouch, tian, unal
from ai.datasets.example import AllowedClasses
from ai.datasets.label_map import read_label_map
from ai.segmentation.result import layer_labels
from tests.support.data_sets import write_kermany, write_retouch, write_vol

PIXELS = np.random.default_rng(0).integers(1, 255, (3, 120, 40), np.uint8)


def test_duke_rows_count_from_one_and_only_inner_gaps_are_filled(duke_folder, wide_phantom):
    (bscan,) = duke.read_subject(duke_folder, "1")
    assert np.isnan(bscan.experts[:, :, :20]).all()
    assert np.abs(bscan.experts[0, :, 20:] - wide_phantom.surfaces[0, :, 20:]).max() < 1


def test_a_corrupt_or_unrelated_file_is_named_in_the_error(tmp_path):
    (tmp_path / "Subject_01.mat").write_bytes(b"MATLAB 5.0")
    savemat(tmp_path / "Subject_02.mat", {"images": PIXELS})
    with pytest.raises(UserError, match=r"Subject_01\.mat cannot be read"):
        list(duke.examples(tmp_path, ["1"]))
    with pytest.raises(UserError, match=r"Subject_02\.mat lacks manualFluid1"):
        list(duke.examples(tmp_path, ["2"]))


def test_surfaces_of_the_wrong_shape_are_refused(tmp_path):
    np.savez(tmp_path / "subject_01.npz", images=PIXELS, surfaces=np.zeros((3, 40, 8)))
    with pytest.raises(UserError, match=r"\(n, 8, columns\)"):
        tian.read_subject(tmp_path, "1")


def test_an_index_saved_by_a_spreadsheet_is_read(tmp_path):
    index = "Outlines\n\nID; Patient; Split\na;1;Train\n;;\nb;2;TEST\n"
    write_kermany(tmp_path, PIXELS[0], PIXELS[0] // 255, index)
    assert kermany.split(tmp_path) == (["1"], ["2"])


def test_unal_leaves_classes_that_were_not_outlined_unknown(tmp_path):
    index = "name,person,disease,split,outlined\na,p1,amd,train,Cyst drusen\nb,p2,Control,test,\n"
    mask = np.zeros_like(PIXELS[0])
    mask[50, :4] = 1, 3, 4, 8
    write_kermany(tmp_path, PIXELS[0], mask, index)
    sick, control = unal.examples(tmp_path, ["p1", "p2"])
    assert unal.split(tmp_path) == (["p1"], ["p2"])
    assert (sick.disease, sick.outlined, control.outlined) == ("AMD", {Fluid.IRF, Fluid.PED}, set())
    assert sick.fluid[50, :4].tolist() == [
        AllowedClasses.IRF,
        AllowedClasses.SRF,
        AllowedClasses.PED,
        AllowedClasses.ANY ^ AllowedClasses.PED,
    ]
    assert (sick.fluid[0, 0], control.fluid[0, 0]) == (
        AllowedClasses.ANY ^ AllowedClasses.IRF,
        AllowedClasses.DRY | AllowedClasses.PED,
    )


def test_a_diagnosis_says_only_that_a_healthy_eye_is_dry(tmp_path):
    index = "name,diagnosis,split\na,Healthy,train\nb,CSR,test\n"
    write_kermany(tmp_path, PIXELS[0], PIXELS[0], index)
    healthy, sick = diagnosed.octid_examples(tmp_path, ["a", "b"])
    assert (set(healthy.fluid.flat), set(sick.fluid.flat)) == (
        {AllowedClasses.DRY},
        {AllowedClasses.ANY},
    )
    assert (sick.axial_mm, sick.lateral_mm, sick.has_layers) == (2 / 120, 6 / 40, False)


def test_a_left_cube_and_its_grid_centre_are_mirrored_so_that_column_0_is_temporal(tmp_path):
    lines = np.array([[100, y, 490, y] for y in (300, 200, 100)])
    facts = {"spacing_mm": [0.1, 0.004, 0.01], "etdrs_zones": ["center"], "etdrs_um": [270]}
    place = {"eye": "L", "inferior_first": True, "lines": lines, "grid_center": [200, 250]}
    np.savez(tmp_path / "amd2.npz", images=PIXELS, **facts, **place)
    cube = cubes.read_cube(tmp_path, "amd2")
    assert cubes.split(tmp_path) == ([], ["amd2"])
    assert (cube.volume.bscans == PIXELS[..., ::-1]).all()
    assert cube.grid_center == pytest.approx((0.5, 29))


def test_retouch_is_split_as_in_the_paper(tmp_path):
    for name in retouch.VENDOR_OF:
        write_retouch(tmp_path, name, PIXELS[:, :2], PIXELS[:, :2] % 4)
    train, test = ([retouch.VENDOR_OF[name] for name in part] for part in retouch.split(tmp_path))
    assert [train.count(vendor) for vendor in ("Cirrus", "Spectralis", "Topcon")] == [15, 15, 14]
    assert [test.count(vendor) for vendor in ("Cirrus", "Spectralis", "Topcon")] == [9, 9, 8]
    assert retouch.split(tmp_path)[1][0] == "TRAIN016"


def test_retouch_keeps_its_axes_depth_and_kinds_of_fluid(tmp_path):
    labels = np.zeros_like(PIXELS)
    labels[1, 10:13, 5] = 1, 2, 3
    write_retouch(tmp_path, "TRAIN025", PIXELS * np.uint16(257), labels)
    _, middle, _ = retouch.examples(tmp_path, ["TRAIN025"])
    assert (middle.axial_mm, middle.lateral_mm, middle.index) == (0.00387, 0.0113, 1)
    assert (middle.image // 257 == PIXELS[1]).all()
    assert middle.fluid[9:13, 5].tolist() == [
        AllowedClasses.DRY,
        AllowedClasses.IRF,
        AllowedClasses.SRF,
        AllowedClasses.PED,
    ]
    assert not middle.has_layers


@pytest.mark.parametrize(
    ("labels", "spacing", "cause"),
    [
        (PIXELS, "0.0113 0.00387 0.12", "0 to 3"),
        (PIXELS[:2] % 4, "0.0113 0.00387 0.12", "size"),
        (PIXELS % 4, "1 1 1", "ElementSpacing"),
    ],
)
def test_an_invalid_retouch_volume_is_refused(tmp_path, labels, spacing, cause):
    write_retouch(tmp_path, "TRAIN001", PIXELS, labels, spacing)
    with pytest.raises(UserError, match=cause):
        retouch.read_volume(tmp_path, "TRAIN001")


@pytest.mark.parametrize("form", ["control_pts", "bd_pts"])
def test_both_forms_of_jhu_delineation_give_our_surfaces(tmp_path, form):
    def row(bscan, surface, column):  # all but the B-scan count from 1
        return 10 * surface + bscan + column / 4

    if form == "bd_pts":
        content = np.fromfunction(lambda c, b, s: row(b, s + 1, c + 1), (40, 3, 9))
    else:
        content = np.empty((3, 11), object)
        content.fill(np.empty((0, 0)))
        for b in range(3):
            for s, slot in enumerate([0, 1, 3, 4, 5, 6, 7, 8, 9], 1):
                content[b, slot] = np.array([[c, row(b, s, c)] for c in (40, 1, 14, 27)])
    write_vol(tmp_path / "vol/hc09_spectralis_macula_v1_s1_R.vol", PIXELS, 0.00387, 0.0058)
    savemat(tmp_path / "hc09_spectralis_macula_v1_s1_R.mat", {form: content})

    assert jhu.split(tmp_path) == (["hc09"], [])
    *_, last = jhu.examples(tmp_path, ["hc09"])
    assert (last.axial_mm, last.lateral_mm) == (0.00387, 0.0058)
    assert (last.image == PIXELS[2]).all()
    true = row(2, np.array([1, 2, 3, 4, 5, 7, 9])[:, None], np.arange(1, 41)) - 1
    for bound in (last.highest, last.lowest):
        assert np.delete(bound, ISE_OS, 0) == pytest.approx(true, abs=1e-4)
    assert (last.highest[ISE_OS] < last.lowest[ISE_OS]).all()


@given(st.integers(0, 2**32 - 1))
def test_a_label_map_gives_back_its_surfaces_and_a_range_where_fluid_hides_one(seed):
    rng = np.random.default_rng(seed)
    surfaces = (3 + rng.integers(0, 6, (8, 4)).cumsum(0)).astype(np.float32)
    surfaces[ISM_ISE:] += 6
    labels = layer_labels(surfaces, 60)
    top = int(surfaces[ISM_ISE, 2]) - 4
    labels[top - 5 : top, 2] = len(Layer) + 1
    labels[:, 3] = 0
    (highest, lowest), fluid = read_label_map(labels, SEGMENTS)
    assert (highest[:, :2] == surfaces[:, :2]).all()
    assert (lowest[:, :2] == surfaces[:, :2]).all()
    assert (highest[1:] <= surfaces[1:]).all()
    assert (surfaces <= lowest).all()
    assert (fluid[top - 1, 2], fluid[0, 0], fluid[0, 3]) == (
        AllowedClasses.IRF,
        AllowedClasses.DRY,
        AllowedClasses.ANY,
    )


@pytest.mark.parametrize(("row", "label"), [(1, 1), (1, 3), (12, 7), (12, 0), (59, 7)])
def test_a_column_with_a_stray_label_or_a_hole_gives_no_surface(row, label):
    labels = layer_labels(np.arange(5, 45, 5, np.float32)[:, None].repeat(2, 1), 60)
    labels[row, 0] = label
    (highest, lowest), _ = read_label_map(labels, SEGMENTS)
    assert (highest == lowest).sum(0).tolist() == [0, 8]


def test_segments_that_a_seg_lacks_stay_unknown():
    labels = np.array([[0], [2], [2], [3], [0]], np.uint8)
    (highest, lowest), fluid = read_label_map(labels, {Layer.GCIPL, Layer.INL, Fluid.PED})
    assert np.flatnonzero(highest == lowest).tolist() == [2]
    assert (lowest[ILM], highest[BM]) == (1, 4)
    assert (fluid == AllowedClasses.DRY | AllowedClasses.IRF | AllowedClasses.SRF).all()
