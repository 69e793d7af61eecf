"""Build the Structured Report (SR) that compares the two eyes of one visit."""

from collections.abc import Sequence

from highdicom import sr
from pydicom import Dataset

from ai.comparison.inter_eye import InterEyeDiff
from ai.core.anatomy import Eye, Layer
from dicom_io.reading.acquisition import Reference
from dicom_io.writing import codes
from dicom_io.writing.attributes import clean_source, new_series
from dicom_io.writing.sr_document import build_document, build_group

_SERIES_NUMBER = 9004


def build_comparison(
    header: Dataset,
    inter_eye: InterEyeDiff,
    sources: tuple[Reference, Reference],
    segmenter_sha256: str,
    replaces: Sequence[Reference] = (),
) -> Dataset:
    """Build the inter-eye SR, in the study of the scan that has `header`.

    `sources` are the right and the left eye's scans, and `replaces` the reports that it supersedes.
    """
    source, scans = clean_source(header), [each.as_dataset() for each in sources]
    numbers = [
        sr.Measurement(name, value, unit)
        for name, value, unit in (
            (codes.INTER_EYE_UM, inter_eye.difference_um, codes.MICROMETER),
            (codes.INTER_EYE_PERCENT, inter_eye.difference_percent, codes.PERCENT),
        )
        if value is not None
    ]
    comments = ["This replaces an earlier comparison of this visit's eyes."] if replaces else []
    texts = [(codes.INTER_EYE, inter_eye.text)]
    texts += [(codes.COMMENT, text) for text in (*comments, *inter_eye.cautions, inter_eye.notice)]
    hashes = [f"segmenter={segmenter_sha256}"]
    content = [build_group(None, "GCIPL difference", numbers, texts, sources=scans, hashes=hashes)]
    annulus = codes.thickness(Layer.GCIPL, "annulus")
    for eye, um, scan in zip(Eye, (inter_eye.right_um, inter_eye.left_um), scans, strict=True):
        if um is not None:
            thickness = sr.Measurement(annulus, um, codes.MICROMETER)
            content.append(build_group(eye, Layer.GCIPL, [thickness], sources=[scan], annulus=True))
    return build_document(
        codes.COMPARISON_TITLE,
        content,
        [source, *scans],
        new_series(_SERIES_NUMBER, "comparison", *Eye),
        [each.as_dataset() for each in replaces],
    )
