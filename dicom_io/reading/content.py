"""Whether two files hold the same object. A PACS that sends one back may have encoded it anew."""

import hashlib
import struct
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError

from dicom_io.reading.decoder import decompressed
from dicom_io.reading.files import encoded, read_header

# Pixel Data, trailing padding, and where a codec notes its work: the derivation's text and code.
_NOT_DESCRIPTION = {0x7FE00010, 0xFFFCFFFC, 0x00082111, 0x00089215}


def same_content(one: Path, other: Path) -> bool:
    """Every element, private ones too, and every pixel. Any doubt is a difference."""
    try:
        first, second = read_header(one), read_header(other)
        if _described(first) != _described(second):
            return False
        if first.file_meta.TransferSyntaxUID != second.file_meta.TransferSyntaxUID:
            first, second = _plain(one, first), _plain(other, second)
        return bool(first.get("PixelData") == second.get("PixelData"))
    except Exception:  # a file that is gone, or one that pydicom cannot encode
        return False


def fingerprint(path: Path) -> str | None:
    """To know an object by once its file is gone. Unlike `same_content`, it decodes nothing."""
    try:
        dataset = read_header(path)
        digest = hashlib.sha256(_described(dataset))
        digest.update(dataset.get("PixelData") or b"")
    except Exception:
        return None
    return digest.hexdigest()


def _described(dataset: Dataset) -> bytes:
    """All but the pixels, in one encoding."""
    rest = Dataset()
    rest.update({tag: dataset[tag] for tag in dataset.keys() - _NOT_DESCRIPTION})
    for element in rest.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = False
            for item in element.value:
                item.is_undefined_length_sequence_item = False
    return encoded(rest, implicit_vr=True)


def _plain(path: Path, header: Dataset) -> Dataset:
    is_packed = header.file_meta.TransferSyntaxUID.is_compressed and "PixelData" in header
    return decompressed(path, header) if is_packed else header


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
