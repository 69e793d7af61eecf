"""Build the Macular Grid Thickness and Volume Report, an SR that follows TID 2100."""

from collections.abc import Sequence
from typing import Any

from highdicom import sr
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from ai.core.findings import Findings
from dicom_io.core.product import PRODUCT, VERSION
from dicom_io.reading.header import frame_count
from dicom_io.writing import codes
from dicom_io.writing.attributes import clean_source, new_series
from dicom_io.writing.key_measurements import findings_comment, macular_grid
from dicom_io.writing.sr_document import (
    CONTAINS,
    build_document,
    eye_care_report,
    not_attempted,
    sites,
    text_items,
)

_SERIES_NUMBER = 9007
_TITLE = Code("111690", "DCM", "Macular Grid Thickness and Volume Report")
_FINDINGS = Code("59776-5", "LN", "Findings")
_IMAGES = Code("111691", "DCM", "Number of Images Used for Macular Measurements")
_SAMPLES = Code("111692", "DCM", "Number of Samples Used per Image")
_RATINGS = (
    Code("111693", "DCM", "Analysis Quality Rating"),
    Code("111694", "DCM", "Image Set Quality Rating"),
)
_RATED_BY = {
    Code("111001", "DCM", "Algorithm Name"): PRODUCT,
    Code("111003", "DCM", "Algorithm Version"): VERSION,
    Code("122405", "DCM", "Algorithm Manufacturer"): PRODUCT,
}


def build_grid(header: Dataset, findings: Findings, replaces: Sequence[Dataset] = ()) -> Dataset:
    """Build the report of a cube that passed quality. It supersedes any in `replaces`."""
    assert findings.eye is not None
    assert findings.models is not None
    source = clean_source(header)
    numbers = [
        *macular_grid(findings, codes.CUBIC_MILLIMETER),
        sr.Measurement(
            _IMAGES,
            frame_count(header),
            Code("{images}", "UCUM", "images"),
            referenced_images=[
                sr.SourceImageForMeasurement(source.SOPClassUID, source.SOPInstanceUID)
            ],
        ),
        sr.Measurement(_SAMPLES, header.Columns, Code("{samples}", "UCUM", "samples")),
        *map(_rating, _RATINGS),
    ]
    eye = sr.ContainerContentItem(_FINDINGS, relationship_type=CONTAINS)
    comment = text_items([(codes.COMMENT, findings_comment(findings))])
    items: list[Any] = [*sites(findings.eye), *(each[0] for each in numbers), *comment]
    eye.ContentSequence = sr.ContentSequence(items)
    return build_document(
        eye_care_report(_TITLE, "2100", findings.models, [eye]),
        [source],
        new_series(_SERIES_NUMBER, "macular grid", findings.eye),
        replaces,
        uid.MacularGridThicknessAndVolumeReportStorage,
    )


def _rating(name: Code) -> sr.Measurement:
    """Return a mandatory rating from 0 to 100, without a value: our checks only pass or fail."""
    rating, context = not_attempted(name), sr.RelationshipTypeValues.HAS_OBS_CONTEXT
    rating[0].ContentSequence = [sr.TextContentItem(*each, context) for each in _RATED_BY.items()]
    return rating
