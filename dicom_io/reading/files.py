"""Read a DICOM file, check that it is complete and within the size limit, and encode data sets."""

import re
import zlib
from pathlib import Path
from typing import TypeGuard

from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset, read_preamble
from pydicom.filewriter import write_dataset
from pydicom.pixels.utils import get_expected_length

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.reading.header import frame_count, text

# The largest cubes in use, 512 x 992 x 512 at 16 bits, are half of this.
MAX_BYTES = 1 << 30
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
ZEISS_FRAMES = 0x0407  # the private group in which Zeiss stores scrambled frames
_PIXEL_GROUP = 0x7FE00000
PIXEL_DESCRIPTION = (
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "BitsAllocated",
    "PhotometricInterpretation",
)
_TRUNCATED = ReasonCode.DAMAGED, "The object is truncated or damaged. Export or send it again."


def looks_like_dicom(path: Path) -> bool:
    """Whether the file has the DICM prefix, or starts with a low tag of group 0002 or 0008."""
    with path.open("rb") as file:
        start = file.read(132)
    return start[128:] == b"DICM" or bool(re.match(rb"[\x02\x08]\0[\0-\x18]\0", start))


def read_header(path: Path) -> Dataset:
    """Read a DICOM file, leaving large values such as the pixels on disk until they are used.

    Raise UnreadableError if it is damaged, too large or truncated, which pydicom does not notice.
    """
    if not looks_like_dicom(path):
        raise UnreadableError(
            ReasonCode.DAMAGED, "The file is not DICOM, or its beginning is missing."
        )
    try:
        size = _check_size(path)
        header = dcmread(path, defer_size=1 << 16, force=True)
        _check_complete(header, size)
        if "Image Storage" in uid.UID(text(header, "SOPClassUID")).name:
            _normalize_and_check_pixels(header)
    except UnreadableError:
        raise
    except Exception as error:  # a damaged stream makes the parser raise nearly anything
        raise UnreadableError(*_TRUNCATED) from error
    if not header.file_meta.get("TransferSyntaxUID"):
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian
            if header.original_encoding[0]
            else uid.ExplicitVRLittleEndian
        )
    return header


def _check_size(path: Path) -> int:
    """Check the size limit and return the size. A deflated data set counts as inflated."""
    size = path.stat().st_size
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
            while size <= MAX_BYTES and (chunk := file.read(1 << 14)):
                size += len(inflater.decompress(chunk))
    if size > MAX_BYTES:
        raise UnreadableError(
            ReasonCode.TOO_LARGE, f"The object is larger than the limit of {MAX_BYTES >> 20} MB."
        )
    return size


def _check_complete(header: Dataset, size: int) -> None:
    if not header:
        raise UnreadableError(*_TRUNCATED)
    last = header.get_item(max(header.keys()), keep_deferred=True)
    # One extra byte may be padding. Two to seven are the start of a truncated element.
    if _has_length(last) and (
        (extra := size - last.value_tell - last.length) < 0
        or (1 < extra < 8 and last.tag < _PIXEL_GROUP)
    ):
        raise UnreadableError(*_TRUNCATED)
    if not (header.get("SOPClassUID") and header.get("SOPInstanceUID")):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER, "The object has no SOP Class UID or no SOP Instance UID."
        )


def _normalize_and_check_pixels(header: Dataset) -> None:
    """Normalize the Image Pixel attributes for pydicom, and check the Pixel Data's length.

    An object whose attributes are missing or invalid passes, so that it is stored and its analysis
    reports the fault.
    """
    if not (any(keyword in header for keyword in _PIXELS) or header.group_dataset(ZEISS_FRAMES)):
        raise UnreadableError(*_TRUNCATED)
    if not all(header.get(keyword) for keyword in PIXEL_DESCRIPTION):
        return
    pixels = header.get_item("PixelData", keep_deferred=True)
    header.PhotometricInterpretation = text(header, "PhotometricInterpretation").upper()
    header.BitsStored = header.get("BitsStored") or header.BitsAllocated
    header.PixelRepresentation = header.get("PixelRepresentation") or 0
    try:
        header.add_new("NumberOfFrames", "IS", frame_count(header))
    except UnreadableError:
        return
    if _has_length(pixels) and pixels.length < get_expected_length(header):
        raise UnreadableError(*_TRUNCATED)


def _has_length(element: object) -> TypeGuard[RawDataElement]:
    return isinstance(element, RawDataElement) and element.length != _UNDEFINED_LENGTH


def encode_dataset(dataset: Dataset, *, implicit_vr: bool = False) -> bytes:
    """Encode a data set as little endian, without group length elements."""
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit_vr, True
    write_dataset(stream, dataset)
    return stream.getvalue()
