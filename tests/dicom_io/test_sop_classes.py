"""The SOP Class UIDs that are written out, against pydicom's."""

from pydicom import uid

from dicom_io.core.sop_classes import STUDY_CLASSES


def test_the_study_classes_are_the_tomogram_and_both_photographs():
    assert set(STUDY_CLASSES) == {
        uid.OphthalmicTomographyImageStorage,
        uid.OphthalmicPhotography8BitImageStorage,
        uid.OphthalmicPhotography16BitImageStorage,
    }
