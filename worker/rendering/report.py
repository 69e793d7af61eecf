"""Lay out the one-page PDF report, for one eye or for a visit's two eyes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from pydicom import Dataset

from ai.comparison.inter_eye import InterEyeDiff
from ai.core.anatomy import Eye
from ai.core.findings import Findings, joint_notice
from dicom_io.core.product import PRODUCT, VERSION
from worker.rendering import bscans, heading, maps, notes, numbers
from worker.rendering.layout import A4_INCHES, FAINT, Box
from worker.rendering.paragraphs import Paragraphs
from worker.rendering.pictures import Pictures
from worker.rendering.trend import draw_trend

_MARGIN, _GAP, _FOOTER_RULE, _EYE_TITLE = 0.5, 0.35, 0.025, 0.29
_EYE_TITLES = {Eye.RIGHT: "Right eye (OD)", Eye.LEFT: "Left eye (OS)"}


@dataclass(frozen=True)
class ReportEye:
    """What the report shows of one eye, whose scan must have passed the quality check."""

    eye: Eye
    findings: Findings
    pictures: Pictures | None  # None if the result has no stored pictures


def render_page(
    header: Dataset, eyes: Sequence[ReportEye], pair: InterEyeDiff | None = None, *, report_ms: bool
) -> bytes:
    """Return the report as a PDF. With two eyes, pass the right eye first."""
    page, findings = Figure(A4_INCHES), [each.findings for each in eyes]
    sheet = Box(page, 0, 0, *A4_INCHES).inset(_MARGIN, 0.4, _MARGIN, 0.35)
    verdict = Paragraphs([f"Inter-eye: {pair.text}"] if pair else [], sheet.width, 9, "bold")
    cautions = Paragraphs(notes.cautions(findings), sheet.width, 7.5, "bold")
    footnotes = Paragraphs(
        notes.footnotes(findings, pair, report_ms=report_ms), sheet.width, 6.8, color=FAINT
    )
    above = [heading.HEIGHT + 0.06, verdict.height]
    notice = Paragraphs([joint_notice(findings)], sheet.width, 9, "bold")
    below = [cautions.height, footnotes.height, notice.height + _FOOTER_RULE]
    top, first, middle, *last, footer = sheet.rows(
        [*above, sheet.height - sum(above + below), *below]
    )
    which = "both eyes" if len(eyes) > 1 else f"{eyes[0].eye.name.lower()} eye"
    heading.draw_heading(top, header, f"Macular OCT analysis: {which}")
    top.inset(top=heading.HEIGHT).rule()
    for paragraphs, box in zip((verdict, cautions, footnotes), (first, *last), strict=True):
        paragraphs.draw(box)
    _draw_eyes(middle, eyes, report_ms=report_ms)
    footer.rule()
    notice.draw(footer.inset(top=0.04))
    buffer = BytesIO()
    page.savefig(buffer, format="pdf", dpi=200, metadata={"Creator": f"{PRODUCT} {VERSION}"})
    return buffer.getvalue()


def _draw_eyes(box: Box, eyes: Sequence[ReportEye], *, report_ms: bool) -> None:
    both = len(eyes) > 1
    tables = (_EYE_TITLE + numbers.KEY_HEIGHT if both else 0.08) + numbers.FLUID_HEIGHT
    heights = [tables, *_picture_heights(box, box.height - tables, eyes, report_ms=report_ms)]
    for column, each in zip(box.columns(len(eyes), _GAP), eyes, strict=True):
        top, thickness, thinning, first, second, _, trend = column.rows(heights)
        if both:
            title, key, fluid = top.rows([_EYE_TITLE, numbers.KEY_HEIGHT, numbers.FLUID_HEIGHT])
            title.write(_EYE_TITLES[each.eye], 11, down=0.03, weight="bold", color=FAINT)
        else:
            key, fluid = top.inset(top=0.04).columns(2, _GAP)
        numbers.draw_key_numbers(key, each.findings, [e.findings for e in eyes])
        numbers.draw_fluid(fluid, each.findings)
        if each.findings.change and each.findings.change.visits:
            draw_trend(trend, each.findings.change)
        if report_ms:
            thinning.write(notes.thinning_title(each.findings), 8, ha="center", weight="bold")
        if each.pictures is None:
            thickness.write("This eye's pictures are in its own report.", 8, down=0.3, color=FAINT)
            continue
        maps.draw_maps(thickness, each.findings, each.pictures, each.eye)
        bscans.draw_bscans(
            [first, second], each.pictures, each.eye, _max_aspect(eyes), is_wet=each.findings.wet
        )
        if report_ms and each.pictures.thinning:
            maps.draw_thinning(thinning.inset(top=maps.TITLE), each.pictures.thinning, each.eye)
    bscans.draw_legend(box.rows(heights)[-2])


def _max_aspect(eyes: Sequence[ReportEye]) -> float:
    """Return the largest height-to-width ratio among the page's B-scans."""
    return max((bscans.aspect_ratio(each.pictures) for each in eyes if each.pictures), default=0)


def _picture_heights(
    box: Box, room: float, eyes: Sequence[ReportEye], *, report_ms: bool
) -> list[float]:
    """Return the row heights of the maps, thinning map, two B-scans, legend and trend.

    Each row has a fixed height for its text, and a picture that shrinks from its ideal height
    towards its smallest, or further, so that all rows fit into `room` inches.
    """
    width = box.columns(len(eyes), _GAP)[0].width
    pictures = [each.pictures for each in eyes if each.pictures]
    regions = [np.ptp(each.thinning.points, 0) for each in pictures if report_ms and each.thinning]
    thinning = max((min(3.45 * y / x, 1.4) for x, y in regions), default=0)
    bscan = min(width * _max_aspect(eyes), 2)
    trend = any(each.findings.change and each.findings.change.visits for each in eyes)
    fixed, smallest, ideal = np.transpose(
        [
            (maps.TITLE + maps.SCALE, 1.6, min(0.48 * width, 3.2)),
            (maps.TITLE * report_ms + maps.SCALE * bool(regions), 0.6 * thinning, thinning),
            *[(bscans.PADDING, 0.3 * bscan, bscan)] * 2,
            (bscans.LEGEND_HEIGHT, 0, 0),
            np.multiply((0.42, 0.4, 0.8), trend),
        ]
    )
    room -= fixed.sum()
    share = np.clip((room - smallest.sum()) / (ideal - smallest).sum(), 0, 1)
    return list(fixed + (smallest + share * (ideal - smallest)) * min(1, room / smallest.sum()))
