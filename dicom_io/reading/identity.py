"""Enough of an object to cite it and to file another beside it, once its file is gone."""

import struct
from pathlib import Path
from typing import Any

from pydicom import dcmread
from pydicom.errors import InvalidDicomError

_KEYWORDS = [
    "SpecificCharacterSet", "SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID",
    "StudyInstanceUID", "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate",
    "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "ReferringPhysicianName", "Rows", "Columns",
]  # fmt: skip

Identity = dict[str, Any]  # as DICOM JSON


def identity_of(path: Path) -> Identity:
    """Empty if the file is lost or damaged."""
    try:
        found = dcmread(path, stop_before_pixels=True, specific_tags=[*_KEYWORDS])
        return found.to_json_dict() if "StudyID" in found else {}  # the last that all ours have
    except (FileNotFoundError, InvalidDicomError, EOFError, ValueError, struct.error):
        return {}
