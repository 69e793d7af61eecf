"""Enough of an object to cite it and to file another beside it, once its file is gone."""

from pathlib import Path
from typing import Any

from pydicom import dcmread

_KEYWORDS = [
    "SpecificCharacterSet", "SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID",
    "StudyInstanceUID", "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate",
    "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "ReferringPhysicianName", "Rows", "Columns",
]  # fmt: skip

Identity = dict[str, Any]  # as DICOM JSON


def identity_of(path: Path) -> Identity:
    return dcmread(path, stop_before_pixels=True, specific_tags=[*_KEYWORDS]).to_json_dict()
