"""From a visit's two scans to their finding and its report, for the service and `analyze`."""

from collections.abc import Sequence

from pydicom import Dataset

from ai.comparison.inter_eye import InterEye, compare_eyes
from dicom_io.reading.acquisition import Reference
from dicom_io.writing.comparison import build_comparison
from worker.history.matching import Measured


def compare(
    right: Measured, left: Measured, header: Dataset, replaces: Sequence[Reference] = ()
) -> tuple[InterEye, Dataset]:
    found = compare_eyes(right.findings, left.findings)
    sources = right.acquisition.source, left.acquisition.source
    return found, build_comparison(header, found, sources, right.segmenter, replaces)
