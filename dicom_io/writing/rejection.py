"""Build an IHE IOCM (Imaging Object Change Management) rejection note, so a PACS hides objects."""

from collections.abc import Sequence

from highdicom import ko
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dicom_io.writing.attributes import new_series

_SERIES_NUMBER = 9006


def build_rejection(rejected: Sequence[Dataset]) -> Dataset:
    """Build the Key Object Selection that rejects these objects of ours, all in one study."""
    # The reason is patient safety, since an archive may still show what is rejected for quality.
    content = ko.KeyObjectSelection(codes.DCM.RejectedForPatientSafetyReasons, rejected)
    series = new_series(_SERIES_NUMBER, "WITHDRAWAL of earlier results")
    note = ko.KeyObjectSelectionDocument(rejected, content, **series)
    note.copy_patient_and_study_information(rejected[0])
    for element in note.ContentSequence:
        del element.ConceptNameCodeSequence  # TID 2010 forbids a purpose of reference
    return note
