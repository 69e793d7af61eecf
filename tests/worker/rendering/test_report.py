"""The PDF report, as poppler reads it, and the Secondary Capture."""

import itertools
import re
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from highdicom.color import CIELabColor
from matplotlib import colormaps
from pydicom import dcmread

from ai.comparison.follow_up import compute_change
from ai.comparison.inter_eye import compare_eyes
from ai.core.anatomy import Eye, Fluid
from dicom_io.reading.scan import read_scan
from dicom_io.writing.codes import SEGMENT_STYLES
from dicom_io.writing.secondary_capture import build_capture
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import save, tiny_scan, with_frames
from tests.support.peers import program
from worker.rendering.fonts import families_for
from worker.rendering.maps import COLORMAPS
from worker.rendering.overlay import retina_rows
from worker.rendering.pictures import Pictures
from worker.rendering.report import ReportEye, render_page
from worker.rendering.secondary_capture import render_frames

STORED = Path(__file__).parents[2] / "stored/pictures-format-1.npz"
# Viénot, Brettel and Mollon (1999), on linear RGB.
PROTAN = [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]]
DEUTAN = [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]]


@pytest.fixture
def scan(phantom, tmp_path):
    """A left eye, superior first."""
    made = build_tomogram(replace(phantom.volume, eye=Eye.LEFT))
    return read_scan(save(with_frames(made, range(24, -1, -1)), tmp_path / "scan.dcm"))


@pytest.fixture
def shown(scan, analysis):
    pictures = Pictures.of(
        scan, analysis.retina, analysis.retina.labels(), analysis.thinning, is_wet=False
    )

    def shown(eye, **changes):
        findings = analysis.findings.model_copy(update={"eye": eye} | changes)
        return ReportEye(eye, findings, Pictures.load_npz(pictures.to_npz()))

    return shown


def read(page, *options):
    command = [program("pdftotext", "poppler-utils"), *options, "-", "-"]
    return subprocess.run(command, input=page, capture_output=True, check=True).stdout.decode()


def words(page):
    """Each word on the page with its left, top, right and bottom, in points."""
    found = re.findall(
        r'"([\d.-]+)"\D+"([\d.-]+)"\D+"([\d.-]+)"\D+"([\d.-]+)">(.*)</word', read(page, "-bbox")
    )
    return [(word, *map(float, box)) for *box, word in found]


@pytest.mark.parametrize("report_ms", [True, False])
def test_the_page_shows_measurements_and_the_ms_score_only_if_enabled(scan, shown, report_ms):
    eye = shown(Eye.LEFT)
    text = " ".join(read(render_page(scan.header, [eye], report_ms=report_ms)).split())
    um = eye.findings.thickness_um
    for each in (
        f"{um['total']['center']} µm",
        f"{um['GCIPL']['annulus']} µm",
        "left eye",
        "research use",
    ):
        assert each in text
    assert f"frame {25 - round(12 + 0.05 / 0.252)})" in text
    assert {each in text for each in ("F-shape", "score", "AUC", "not a diagnosis")} == {report_ms}


def test_the_longest_report_fits_one_page_and_orients_each_eye_as_seen(scan, shown, analysis):
    change = compute_change(
        {date(year, 1, 5): analysis.findings for year in (2022, 2024, 2026)}, []
    )
    eyes = [
        shown(eye, change=change, cautions=[f"The {eye} caution is long, " * 4 + k for k in "abc"])
        for eye in Eye
    ]
    pair = compare_eyes(*(each.findings for each in eyes))
    page = render_page(scan.header, eyes, pair, report_ms=True)
    text, placed = read(page), words(page)
    assert text.count("\f") == 1
    assert "equally thick" in text
    assert text.count("Central subfield, µm") == 2
    assert [w for w in placed if not (20 < w[1] < w[3] < 565 and 15 < w[2] < w[4] < 825)] == []
    ends = sorted((left, word) for word, left, *_ in placed if word in ("temporal", "nasal"))
    assert [word for _, word in ends[::2]] == ["temporal", "nasal", "nasal", "temporal"]


def test_an_eye_with_format_1_pictures_or_none_is_still_shown(scan, shown):
    eyes = [
        replace(shown(Eye.RIGHT), pictures=None),
        replace(shown(Eye.LEFT), pictures=Pictures.load_npz(STORED)),
    ]
    text = read(render_page(scan.header, eyes, report_ms=True))
    assert text.count("Total thickness, µm") == text.count("in its own report") == 1
    assert text.count("Central subfield") == 2


@pytest.mark.filterwarnings("error:Glyph", "ignore:The PN component")
def test_a_patient_name_is_printed_in_full_and_not_parsed_as_markup(shown):
    name = "Nguyễn-Müller$x_$<b>" + "W" * 60 + "^Zoë=山田^太郎=홍^길동"
    header = tiny_scan(SpecificCharacterSet="ISO_IR 192", PatientName=name)
    page = render_page(header, [replace(shown(Eye.LEFT), pictures=None)], report_ms=False)
    assert all(part in read(page) for part in re.split("[=^]", name))
    assert max(right for *_, right, _ in words(page)) < 565


def test_every_script_with_a_dicom_character_set_has_a_font():
    names = [
        "Пётр",
        "Διονύσιος",
        "نزار",
        "שרון",
        "สมชาย",
        "ﾔﾏﾀﾞ",
        "王小东",
        "홍길동",
        "Ñandú",
        "शर्मा",
    ]
    assert all(map(families_for, names))
    assert families_for("A\U0010fffd") is None


def as_seen(rgb, vision):
    linear = (np.asarray(rgb, float) ** 2.2 @ np.transpose(vision)).clip(0, 1)
    value = CIELabColor.from_rgb(*(round(255 * each ** (1 / 2.2)) for each in linear)).value
    return np.multiply(value, (100, 255, 255)) / 0xFFFF


@pytest.mark.parametrize("vision", [np.eye(3), PROTAN, DEUTAN])
def test_fluid_and_scale_colors_are_distinct_under_red_green_color_blindness(vision):
    fluids = [np.divide(SEGMENT_STYLES[fluid].rgb, 255) for fluid in Fluid]
    scales = [colormaps[name]([0.1, 0.5, 0.9])[:, :3] for name in COLORMAPS]
    for colors in (fluids, *scales):
        for one, other in itertools.combinations(colors, 2):
            assert np.linalg.norm(as_seen(one, vision) - as_seen(other, vision)) > 30


def test_the_capture_shows_each_source_frame_in_its_own_order_and_direction(
    scan, analysis, tmp_path
):
    labels = scan.placement.to_source(analysis.retina.labels()).copy()
    labels[3, 100:140, 20:60] = 8  # IRF, on the left of the fourth frame
    made = build_capture(scan.header, render_frames(scan, labels, []), Eye.LEFT)
    red, green, _ = np.moveaxis(
        dcmread(save(made, tmp_path / "sc.dcm")).pixel_array.astype(int), -1, 0
    )
    frames, _, columns = np.nonzero((red - green > 90)[:, :-60])  # above the key
    assert (len(red), set(frames)) == (25, {3})
    assert (columns.min(), columns.max()) == pytest.approx((4 * 20, 4 * 60), abs=3)


def test_the_crop_keeps_the_whole_retina_where_only_its_fluid_is_labelled():
    labels = np.zeros((1, 500, 40), np.uint8)
    labels[0, 200:220] = 8
    rows = retina_rows(labels, 0.004, [[100, np.nan], [320, np.nan]])
    assert (rows.start, rows.stop) == (70, 350)
