"""Recognize an object that was received before, even re-encoded, and read what identifies it."""

import hashlib
import struct
from io import BytesIO
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pydicom.valuerep import PersonName
from pynetdicom.dsutils import split_dataset

from dicom_io.core.errors import ReadError
from dicom_io.reading.decoder import decompress
from dicom_io.reading.files import encode_dataset, read_header
from dicom_io.reading.inflating import InflatingStream
from dicom_io.reading.lazy_dataset import LazyDataset
from dicom_io.reading.limits import MAX_INFLATED_BYTES

# Pixel Data, trailing padding, and the Derivation Description and Code Sequence that codecs set.
_IGNORED_TAGS = {0x7FE00010, 0xFFFCFFFC, 0x00082111, 0x00089215}
# The last element of an image or a SEG, a height map, an SR or a rejection note, and a PDF.
_LAST_KEYWORDS = ("PixelData", "FloatPixelData", "ContentSequence", "EncapsulatedDocumentLength")


def same_content(one: Path, other: Path) -> bool:
    """Whether two files have the same elements, private ones too, and the same pixels.

    Their transfer syntaxes may differ, since a PACS may re-encode an object that it sends back. Any
    error counts as a difference.
    """
    try:
        first, second = read_header(one), read_header(other)
        if _metadata_bytes(first) != _metadata_bytes(second):
            return False
        if first.file_meta.TransferSyntaxUID != second.file_meta.TransferSyntaxUID:
            first, second = _uncompressed(one, first), _uncompressed(other, second)
        return _sha256(first) == _sha256(second)
    except Exception:  # a file that is gone, or one that pydicom cannot encode
        return False


def fingerprint(path: Path) -> str | None:
    """Return a SHA-256 that identifies an object after its file is deleted, or None on error.

    Unlike `same_content`, it does not decompress the pixels.
    """
    try:
        dataset = read_header(path)
        return _sha256(dataset, _metadata_bytes(dataset))
    except Exception:
        return None


def pixel_fingerprint(path: Path) -> str | None:
    """Return the SHA-256 of an image's uncompressed pixels. None if it has none, or on error."""
    try:
        dataset = _uncompressed(path, read_header(path))
        return _sha256(dataset) if "PixelData" in dataset else None
    except Exception:
        return None


def is_whole_result(path: Path) -> bool:
    """Whether one of our own objects parses to its end, with no byte missing."""
    try:
        dataset = dcmread(path)
        for _ in dataset.iterall():
            pass
        if dataset[max(dataset.keys())].keyword not in _LAST_KEYWORDS:
            return False
        if dataset.file_meta.TransferSyntaxUID.is_deflated:  # a cut stream does not inflate
            return path.stat().st_size % 2 == 0
        dataset.save_as(buffer := BytesIO())
        return buffer.getvalue() == path.read_bytes()
    except Exception:  # a damaged stream makes the parser raise nearly anything
        return False


def _sha256(dataset: Dataset, before: bytes = b"") -> str:
    """Hash `before` and then any pixels, in pieces: the listener does this for a resent object."""
    assert isinstance(dataset, LazyDataset)
    digest = hashlib.sha256(before)
    for chunk in dataset.chunks_of("PixelData"):
        digest.update(chunk)
    return digest.hexdigest()


def _metadata_bytes(dataset: Dataset) -> bytes:
    """Encode all but the pixels in one fixed way (Implicit VR, defined lengths), for comparison."""
    rest = Dataset()
    rest.update({tag: dataset[tag] for tag in dataset.keys() - _IGNORED_TAGS})
    for element in rest.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = False
            for item in element.value:
                item.is_undefined_length_sequence_item = False
    return encode_dataset(rest, implicit_vr=True)


def _uncompressed(path: Path, header: Dataset) -> Dataset:
    """Return the data set with uncompressed pixels."""
    is_compressed = header.file_meta.TransferSyntaxUID.is_compressed and "PixelData" in header
    return decompress(path, header) if is_compressed else header


_IDENTITY_KEYWORDS = [
    "SpecificCharacterSet", "SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID",
    "StudyInstanceUID", "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate",
    "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "StudyDescription",
    "ReferringPhysicianName", "Rows", "Columns", "SeriesDescription", "SeriesNumber", "ContentDate",
    "ContentTime", "ImageLaterality",
]  # fmt: skip

_IDENTITY_BYTES = 1 << 16  # those attributes are in the first 2 kB of a SEG
# pydicom raises NotImplementedError for a damaged VR.
_PARSE_ERRORS = (
    InvalidDicomError, EOFError, ValueError, struct.error, ReadError, NotImplementedError,
    BytesLengthException,
)  # fmt: skip
Identity = dict[str, Any]  # as DICOM JSON


def read_identity(path: Path) -> Identity:
    """Read the UIDs and the patient and study attributes that a rejection note needs.

    The result is empty if the file is missing or damaged.
    """
    try:
        found = _read_start(path)
        for name in (each for each in found if each.VR == "PN" and each.VM > 1):
            # In an unknown character set, the byte of a backslash can be part of a letter.
            # DICOM JSON would split the name there.
            name.value = PersonName("\\".join(map(str, name.value)))
        # Study ID is the last of these tags that our objects always have: a cut file lacks it.
        return found.to_json_dict() if "StudyID" in found else {}
    except (FileNotFoundError, *_PARSE_ERRORS):
        return {}


def _read_start(path: Path) -> Dataset:
    """Read the identifying attributes alone. pydicom would inflate all of a deflated SEG first."""
    meta, start = split_dataset(path)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return dcmread(path, stop_before_pixels=True, specific_tags=[*_IDENTITY_KEYWORDS])
    with path.open("rb") as file:
        file.seek(start)
        inflated = BytesIO(InflatingStream(file, MAX_INFLATED_BYTES).read(_IDENTITY_BYTES))
    tags = [Tag(each) for each in _IDENTITY_KEYWORDS]
    return read_dataset(
        inflated, False, True, stop_when=lambda tag, *_: tag > max(tags), specific_tags=[*tags]
    )
