"""The one-page report of an eye that passed quality."""

import textwrap
import unicodedata
from io import BytesIO

import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from pydicom import Dataset

from ai.anatomy import BM, ILM, IPL_INL, RNFL_GCL, Fluid, Layer
from ai.findings import MS_CAVEAT, TOTAL, WITHHELD_BECAUSE, Findings
from ai.measure.retina import Retina
from dicom_io.reading.scan import Scan
from dicom_io.report.maps import draw_annulus, draw_etdrs, draw_map
from dicom_io.report.overlay import draw_bscan, legend_handles
from dicom_io.writing.filing import PRODUCT, VERSION, clean_source

_A4_INCHES = (8.27, 11.69)
_LEFT, _NOTE_LINE = 0.07, 0.0135  # as shares of the page


def render_page(scan: Scan, findings: Findings, retina: Retina, *, report_ms: bool) -> bytes:
    assert findings.thickness_um is not None
    assert findings.fluid_nl is not None
    page, eye = Figure(_A4_INCHES), scan.volume.eye
    total, gcipl = findings.thickness_um[TOTAL], findings.thickness_um[Layer.GCIPL]
    _text(page, _LEFT, 0.965, f"Macular OCT analysis: {eye.name.lower()} eye", 17, bold=True)
    _text(page, _LEFT, 0.937, _identity(clean_source(scan.header)), 9)
    key_numbers = {
        "Central subfield": (total["center"], "µm"),
        "GCIPL annulus": (gcipl["annulus"], "µm"),
        "Intraretinal fluid": (findings.fluid_nl[Fluid.IRF], "nL"),
        "Subretinal fluid": (findings.fluid_nl[Fluid.SRF], "nL"),
        "RPE elevation,\ndrusen included": (findings.fluid_nl[Fluid.PED], "nL"),
    }
    for k, (name, (value, unit)) in enumerate(key_numbers.items()):
        x = _LEFT + 0.178 * k
        number = "n/a" if value is None else f"{value:.1f} {unit}"
        page.text(x, 0.871, number, fontsize=14, weight="bold")
        _text(page, x, 0.863, name, 9)

    left, right = (page.add_axes((x, 0.54, 0.4, 0.28)) for x in (_LEFT + 0.01, 0.54))
    draw_map(left, retina.thickness(ILM, BM), retina.frame, eye, (150, 500))
    draw_etdrs(left, total)
    left.set_title("Total thickness, ETDRS grid", fontsize=10)
    draw_map(right, retina.thickness(RNFL_GCL, IPL_INL), retina.frame, eye, (0, 120))
    draw_annulus(right, gcipl)
    right.set_title("GCIPL thickness, 4.8 x 4.0 mm annulus", fontsize=10)
    notes = _notes(findings, report_ms=report_ms)
    notes_top = max(0.185, 0.05 + _NOTE_LINE * len(notes.splitlines()))
    _draw_bscans(page, scan, retina, notes_top + 0.04)
    _text(page, _LEFT, notes_top, notes, 8)
    _text(page, _LEFT, 0.04, findings.notice, 9, bold=True)
    buffer = BytesIO()
    page.savefig(buffer, format="pdf", dpi=200, metadata={"Creator": f"{PRODUCT} {VERSION}"})
    return buffer.getvalue()


def _draw_bscans(page: Figure, scan: Scan, retina: Retina, bottom: float) -> None:
    raster, labels = scan.volume.raster, retina.labels()
    fluid = np.count_nonzero(labels > len(Layer), axis=(1, 2))
    fovea, wettest = round(retina.frame.bscan), int(fluid.argmax())
    shown = [
        (fovea, "Through the fovea", True),
        (wettest, "Most fluid or RPE elevation", True)
        if fluid.any() and wettest != fovea
        else (fovea, "The same, without the overlay", False),
    ]
    as_sent = slice(None, None, -1 if scan.placement.mirrored else 1)
    height = (0.515 - bottom) / len(shown)
    for k, (index, title, overlaid) in enumerate(shown, 1):
        axes = page.add_axes((_LEFT, 0.515 - k * height, 1 - 2 * _LEFT, height - 0.022))
        bscan, overlay = scan.volume.bscans[index, :, as_sent], labels[index, :, as_sent]
        draw_bscan(axes, bscan, overlay, raster.axial_mm, raster.lateral_mm, overlaid=overlaid)
        axes.set_title(f"{title} (frame {scan.placement.order[index] + 1})", fontsize=9, pad=3)
    page.legend(
        handles=legend_handles(), loc="center", bbox_to_anchor=(0.5, bottom - 0.017), ncols=10,
        frameon=False, fontsize=8, handlelength=1, columnspacing=1.2,
    )  # fmt: skip


def _identity(source: Dataset) -> str:
    def day(value: str) -> str:
        return f"{value[:4]}-{value[4:6]}-{value[6:]}" if value else "not given"

    name = ", ".join(part for part in str(source.PatientName).split("=")[0].split("^") if part)
    device = f"{source.get('Manufacturer', '')} {source.get('ManufacturerModelName', '')}"
    return (
        f"{_printable(name)}    ID {_printable(str(source.PatientID))}    "
        f"Born {day(source.PatientBirthDate)}\n"
        f"Scanned {day(source.StudyDate)}    {_printable(device)}    Automated quality check passed"
    )


def _printable(value: str) -> str:
    """A name with letters missing could be taken for another, so it is all or nothing."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    fits = len(value) <= 48 and all(
        ord(letter) in glyphs and not _runs_leftwards(letter) for letter in value
    )
    return value if fits else "(see the DICOM header)"


def _runs_leftwards(letter: str) -> bool:
    return unicodedata.bidirectional(letter) in ("R", "AL")


def _notes(findings: Findings, *, report_ms: bool) -> str:
    assert findings.models is not None
    notes, ms = list(findings.cautions), findings.ms
    if findings.change:
        notes.append(findings.change.text().replace(" um", " µm"))
    if report_ms:
        score = (
            ""
            if ms.score is None
            else f"Research score {ms.score:+.2f} (decision threshold 0), over {ms.region}."
        )
        parts = [f"{ms.layer} thinning pattern: {ms.outcome.words}.", ms.reason, score, ms.accuracy]
        notes.append(" ".join(filter(None, [*parts, score and MS_CAVEAT])))
    notes.append(
        "Total thickness is ILM to Bruch's membrane. Volumes are over the readable area. "
        f"n/a and grey: {WITHHELD_BECAUSE}. Axial length is not corrected for."
    )
    notes.append(f"{PRODUCT} {VERSION}, segmenter {findings.models.segmenter_sha256[:12]}.")
    return "\n".join(textwrap.fill(note, 122) for note in notes)


def _text(page: Figure, x: float, y: float, text: str, size: int, *, bold: bool = False) -> None:
    weight = "bold" if bold else "normal"
    page.text(x, y, text, fontsize=size, weight=weight, va="top", parse_math=False, linespacing=1.4)
