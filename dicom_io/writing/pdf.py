"""Wrap the one-page report as an Encapsulated PDF."""

import highdicom as hd
from pydicom import Dataset, uid

from ai.core.anatomy import Eye
from dicom_io.reading.acquisition import Reference
from dicom_io.writing import codes
from dicom_io.writing.attributes import clean_source, new_object, new_series, sop_reference

_SERIES_NUMBER = 9003


def build_pdf(header: Dataset, page: bytes, eye: Eye, fellow: Reference | None = None) -> Dataset:
    """Build the Encapsulated PDF. `fellow` is the other eye's scan, if the page shows both eyes."""
    source = clean_source(header)
    series = new_series(_SERIES_NUMBER, "report", *(Eye if fellow else [eye]))
    document = new_object(source, uid.EncapsulatedPDFStorage, "DOC", series)
    sources = [source, fellow.as_dataset()] if fellow else [source]
    document.SourceInstanceSequence = [sop_reference(each) for each in sources]
    document.ImageLaterality = "B" if fellow else eye.value
    document.ConversionType = "WSD"
    document.AcquisitionDateTime = ""
    document.BurnedInAnnotation = "YES"
    document.VerificationFlag = "UNVERIFIED"
    document.DocumentTitle = codes.REPORT_TITLE.meaning
    document.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(codes.REPORT_TITLE)]
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = page
    document.EncapsulatedDocumentLength = len(page)
    return document
