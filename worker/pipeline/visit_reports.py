"""Build a visit's inter-eye SR and its PDF report, for the service and `analyze` alike."""

from collections.abc import Sequence
from contextlib import suppress

from pydicom import Dataset

from ai.comparison.inter_eye import InterEyeDiff, compare_eyes
from ai.core.anatomy import Eye
from dicom_io.reading.acquisition import Reference
from dicom_io.writing.comparison import build_comparison
from dicom_io.writing.pdf import build_pdf
from dicom_io.writing.signing import mark_as_reviewed
from worker.pipeline.history import MeasuredScan
from worker.rendering.pictures import Pictures
from worker.rendering.report import ReportEye, render_page


def compare_pair(
    right: MeasuredScan, left: MeasuredScan, header: Dataset, replaces: Sequence[Reference] = ()
) -> tuple[InterEyeDiff, Dataset]:
    """Compare a visit's two eyes. Return the finding and the SR that reports it."""
    inter_eye = compare_eyes(right.findings, left.findings)
    sources = right.acquisition.source, left.acquisition.source
    report = build_comparison(header, inter_eye, sources, right.segmenter, replaces)
    return inter_eye, mark_as_reviewed(report, [right.findings, left.findings])


def build_report(
    new: MeasuredScan, fellow: MeasuredScan | None, header: Dataset, *, report_ms: bool
) -> Dataset:
    """Build the Encapsulated PDF for a scan, with the fellow eye beside it if there is one."""
    eyes = sorted(map(_report_eye, filter(None, (new, fellow))), key=lambda e: e.eye != Eye.RIGHT)
    inter_eye = compare_eyes(*(each.findings for each in eyes)) if fellow else None
    page = render_page(header, eyes, inter_eye, report_ms=report_ms)
    fellow_source = fellow.acquisition.source if fellow else None
    pdf = build_pdf(header, page, new.acquisition.eye, fellow_source)
    return mark_as_reviewed(pdf, [each.findings for each in eyes])


def _report_eye(scan: MeasuredScan) -> ReportEye:
    """Load what the report page shows of one eye."""
    pictures = None
    with suppress(Exception):  # lost or damaged pictures must not cost the fellow eye its report
        pictures = Pictures.load_npz(scan.pictures) if scan.pictures else None
    return ReportEye(scan.acquisition.eye, scan.findings, pictures)
