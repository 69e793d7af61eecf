"""The one-page report of an eye that passed quality, or of a visit's two eyes side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure
from pydicom import Dataset

from ai.comparison.inter_eye import InterEye
from ai.core.anatomy import Eye
from ai.core.findings import NOTICE, Findings
from dicom_io.core.product import PRODUCT, VERSION
from worker.rendering import bscans, heading, maps, notes, numbers
from worker.rendering.layout import A4_INCHES, FAINT, Box
from worker.rendering.paragraphs import Paragraphs
from worker.rendering.pictures import Pictures
from worker.rendering.trend import draw_trend

_MARGIN, _GAP, _FOOT, _EYE_TITLE = 0.5, 0.35, 0.24, 0.29
_SIDES = {Eye.RIGHT: "Right eye (OD)", Eye.LEFT: "Left eye (OS)"}


@dataclass(frozen=True)
class Shown:
    eye: Eye
    findings: Findings
    pictures: Pictures | None  # None of a result from before they were kept


def render_page(
    header: Dataset, eyes: Sequence[Shown], pair: InterEye | None = None, *, report_ms: bool
) -> bytes:
    """Of two eyes, the right one comes first."""
    page, findings = Figure(A4_INCHES), [each.findings for each in eyes]
    sheet = Box(page, 0, 0, *A4_INCHES).inset(_MARGIN, 0.4, _MARGIN, 0.35)
    verdict = Paragraphs([f"Inter-eye: {pair.text}"] if pair else [], sheet.width, 9, "bold")
    cautions = Paragraphs(notes.cautions(findings), sheet.width, 7.5, "bold")
    remarks = Paragraphs(
        notes.notes(findings, pair, report_ms=report_ms), sheet.width, 6.8, color=FAINT
    )
    above, below = [heading.HEIGHT + 0.06, verdict.height], [cautions.height, remarks.height, _FOOT]
    top, first, middle, *last, foot = sheet.rows(
        [*above, sheet.height - sum(above + below), *below]
    )
    which = "both eyes" if len(eyes) > 1 else f"{eyes[0].eye.name.lower()} eye"
    heading.draw_heading(top, header, f"Macular OCT analysis: {which}")
    top.inset(top=heading.HEIGHT).rule()
    for paragraphs, box in zip((verdict, cautions, remarks), (first, *last), strict=True):
        paragraphs.draw(box)
    _draw_eyes(middle, eyes, report_ms=report_ms)
    foot.rule()
    foot.write(NOTICE, 9, down=0.04, weight="bold")
    buffer = BytesIO()
    page.savefig(buffer, format="pdf", dpi=200, metadata={"Creator": f"{PRODUCT} {VERSION}"})
    return buffer.getvalue()


def _draw_eyes(box: Box, eyes: Sequence[Shown], *, report_ms: bool) -> None:
    both = len(eyes) > 1
    figures = (
        _EYE_TITLE + numbers.KEY_HEIGHT + numbers.FLUID_HEIGHT
        if both
        else numbers.FLUID_HEIGHT + 0.08
    )
    heights = [figures, *_picture_heights(box, box.height - figures, eyes, report_ms=report_ms)]
    for column, each in zip(box.columns(len(eyes), _GAP), eyes, strict=True):
        top, thickness, thinning, first, second, _, trend = column.rows(heights)
        if both:
            title, key, fluid = top.rows([_EYE_TITLE, numbers.KEY_HEIGHT, numbers.FLUID_HEIGHT])
            title.write(_SIDES[each.eye], 11, down=0.03, weight="bold", color=FAINT)
        else:
            key, fluid = top.inset(top=0.04).columns(2, _GAP)
        numbers.draw_key_numbers(key, each.findings, [e.findings for e in eyes])
        numbers.draw_fluid(fluid, each.findings)
        if each.findings.change and each.findings.change.visits:
            draw_trend(trend, each.findings.change)
        if report_ms:
            thinning.write(notes.pattern(each.findings), 8, ha="center", weight="bold")
        if each.pictures is None:
            thickness.write("This eye's pictures are in its own report.", 8, down=0.3, color=FAINT)
            continue
        maps.draw_maps(thickness, each.findings, each.pictures, each.eye)
        bscans.draw_bscans(
            [first, second], each.pictures, each.eye, _tallest(eyes), is_wet=each.findings.wet
        )
        if report_ms and each.pictures.thinning:
            maps.draw_thinning(thinning.inset(top=maps.TITLE), each.pictures.thinning, each.eye)
    bscans.draw_key(box.rows(heights)[-2])


def _tallest(eyes: Sequence[Shown]) -> float:
    return max((bscans.proportions(each.pictures) for each in eyes if each.pictures), default=0)


def _picture_heights(
    box: Box, room: float, eyes: Sequence[Shown], *, report_ms: bool
) -> list[float]:
    """Of the maps, the thinning map, two B-scans, their key and the trend.

    Each has a frame of words, and a picture that shrinks from its best size towards its least.
    """
    width = box.columns(len(eyes), _GAP)[0].width
    pictures = [each.pictures for each in eyes if each.pictures]
    regions = [np.ptp(each.thinning.points, 0) for each in pictures if report_ms and each.thinning]
    thinning = max((min(3.45 * y / x, 1.4) for x, y in regions), default=0)
    bscan = min(width * _tallest(eyes), 2)
    trend = any(each.findings.change and each.findings.change.visits for each in eyes)
    frames, least, best = np.transpose(
        [
            (maps.TITLE + maps.SCALE, 1.6, min(0.48 * width, 3.2)),
            (maps.TITLE * report_ms + maps.SCALE * bool(regions), 0.6 * thinning, thinning),
            *[(bscans.FRAME, 0.3 * bscan, bscan)] * 2,
            (bscans.KEY_HEIGHT, 0, 0),
            np.multiply((0.42, 0.4, 0.8), trend),
        ]
    )
    room -= frames.sum()
    share = np.clip((room - least.sum()) / (best - least).sum(), 0, 1)
    return list(frames + (least + share * (best - least)) * min(1, room / least.sum()))
