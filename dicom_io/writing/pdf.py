"""Wrap the one-page report as an Encapsulated PDF."""

import highdicom as hd
from pydicom import Dataset, uid

from ai.anatomy import Eye
from dicom_io.writing import codes
from dicom_io.writing.filing import clean_source, new_series

_SERIES_NUMBER = 9003


def build_pdf(header: Dataset, page: bytes, eye: Eye) -> Dataset:
    source = clean_source(header)
    document = hd.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        sop_class_uid=uid.EncapsulatedPDFStorage,
        modality="DOC",
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        specific_character_set=source.SpecificCharacterSet,
        coding_schemes=codes.coding_schemes(),
        **new_series(_SERIES_NUMBER, "report", eye),
    )
    document.copy_patient_and_study_information(source)
    reference = Dataset()
    reference.ReferencedSOPClassUID = source.SOPClassUID
    reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
    document.SourceInstanceSequence = [reference]
    document.ImageLaterality = eye.value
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
