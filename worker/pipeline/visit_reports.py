"""From a visit's scans to their comparison and their page, for the service and `analyze`."""

from collections.abc import Sequence
from contextlib import suppress

from pydicom import Dataset

from ai.comparison.inter_eye import InterEye, compare_eyes
from ai.core.anatomy import Eye
from dicom_io.reading.acquisition import Reference
from dicom_io.writing.comparison import build_comparison
from dicom_io.writing.pdf import build_pdf
from worker.pipeline.history import Measured
from worker.rendering.page import Shown, render_page
from worker.rendering.pictures import Pictures


def compare(
    right: Measured, left: Measured, header: Dataset, replaces: Sequence[Reference] = ()
) -> tuple[InterEye, Dataset]:
    found = compare_eyes(right.findings, left.findings)
    sources = right.acquisition.source, left.acquisition.source
    return found, build_comparison(header, found, sources, right.segmenter, replaces)


def page_of(new: Measured, fellow: Measured | None, header: Dataset, *, report_ms: bool) -> Dataset:
    eyes = sorted(
        (_shown(each) for each in (new, fellow) if each), key=lambda e: e.eye != Eye.RIGHT
    )
    found = compare_eyes(*(each.findings for each in eyes)) if fellow else None
    page = render_page(header, eyes, found, report_ms=report_ms)
    return build_pdf(
        header, page, new.acquisition.eye, fellow.acquisition.source if fellow else None
    )


def _shown(scan: Measured) -> Shown:
    pictures = None
    with suppress(FileNotFoundError):  # one eye's lost file must not cost the other its report
        pictures = Pictures.unpacked(scan.pictures) if scan.pictures else None
    return Shown(scan.acquisition.eye, scan.findings, pictures)
