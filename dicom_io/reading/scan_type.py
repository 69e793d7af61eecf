"""Recognize from the header what is not a macular cube: another SOP class, region or pattern."""

import re
import struct
from contextlib import suppress
from os import SEEK_CUR
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import ItemTag, Tag

from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError
from dicom_io.core.product import PRODUCT
from dicom_io.reading.files import has_zeiss_frames
from dicom_io.reading.header import (
    as_items,
    check_pixel_description,
    description_of,
    per_frame,
    text,
)
from dicom_io.reading.lazy_dataset import LazyDataset
from dicom_io.reading.limits import MAX_ITEMS_IN_SCAN, too_large
from dicom_io.reading.localizer import FRAME_LOCATION

_ONLY_CUBES = "Only macular cubes and circles about the optic disc are analysed."
_ANGIOGRAPHY = (
    uid.OphthalmicOpticalCoherenceTomographyEnFaceImageStorage,
    uid.OphthalmicOpticalCoherenceTomographyBscanVolumeAnalysisStorage,
)
_ZEISS_TYPE_TAG = 0x22011000
_JPEG_2000_MAGIC = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  ")
_MACULAR = re.compile(r"macul|fove|wide|posterior pole")
# Each kind has a regex for Series Description and Protocol Name, its DICOM codes, and a reason.
_NOT_MACULAR = {
    "a scan of the optic disc": (
        r"dis[ck]|onh|optic nerve",
        {"81016008", "T-AA630"},
        ReasonCode.OPTIC_DISC,
    ),
    "a scan of the front of the eye": (
        r"anterior|cornea|pachymetry",
        {"28726007", "T-AA200"},
        ReasonCode.ANTERIOR_SEGMENT,
    ),
}
_NOT_RASTERS = {
    "a radial scan": ("radial", {"128282"}, ReasonCode.NOT_A_RASTER),
    "circles, but not where each lies": ("circle|circular", {"128284"}, ReasonCode.NOT_A_RASTER),
}


def is_own_result(header: Dataset) -> bool:
    """Whether octopacs made this object as a result."""
    return text(header, "Manufacturer") == PRODUCT


def check_tomogram(path: Path, header: Dataset) -> None:
    """Raise NotAnalyzableError unless the object is a device's unscrambled Ophthalmic Tomography.

    The SOP class decides, because Zeiss also gives its raw data and PDFs the modality OPT. Raise
    UnreadableError if it is one, but has too many items or invalid pixel attributes.
    """
    sop_class = uid.UID(text(header, "SOPClassUID"))
    if is_own_result(header):
        raise NotAnalyzableError(
            ReasonCode.OWN_RESULT,
            f"The object is a result of {PRODUCT}, routed back. It is not forwarded.",
        )
    if _is_scrambled(path, header, sop_class):
        raise NotAnalyzableError(
            ReasonCode.SCRAMBLED,
            "The object is in Zeiss's private, scrambled form. Have the Cirrus set to export "
            "scans as Ophthalmic Tomography (OPT) and Ophthalmic Photography (OP) images, and not "
            "only as Raw Data or .EX.DCM files.",
        )
    if sop_class in _ANGIOGRAPHY:
        raise NotAnalyzableError(
            ReasonCode.ANGIOGRAPHY, f"The object is OCT angiography (OCTA). {_ONLY_CUBES}"
        )
    if sop_class != uid.OphthalmicTomographyImageStorage:
        kind = sop_class.name if sop_class.keyword else "of a private or unknown class"
        raise NotAnalyzableError(
            ReasonCode.NOT_TOMOGRAPHY,
            f"The object is {kind}. Only Ophthalmic Tomography Image Storage is analysed.",
        )
    if isinstance(header, LazyDataset) and header.counts.items > MAX_ITEMS_IN_SCAN:
        raise too_large(f"has more items than the limit of {MAX_ITEMS_IN_SCAN:,} for a scan")
    check_pixel_description(header)


def check_scan_pattern(header: Dataset) -> None:
    """Raise NotAnalyzableError if the header describes a disc, anterior, radial or circle scan.

    A disc cube has a macular one's size, so only its pixels can reveal one that is not labelled.
    """
    words = description_of(header)
    coded = [header.get("AnatomicRegionSequence"), header.get("ScanPatternTypeCodeSequence")]
    coded += per_frame(header, "FrameAnatomySequence", "AnatomicRegionSequence")[:1]
    codes = {text(item, "CodeValue") for each in coded for item in as_items(each, "code sequence")}
    # Frame locations show the scan pattern more reliably than a description does.
    located = any(per_frame(header, FRAME_LOCATION, "ReferenceCoordinates"))
    kinds = ({} if located else _NOT_RASTERS) | ({} if _MACULAR.search(words) else _NOT_MACULAR)
    for kind, (names, kind_codes, reason) in kinds.items():
        if codes & kind_codes or re.search(rf"(?<![a-z])({names})(?![a-z])", words):
            raise NotAnalyzableError(reason, f"The header describes {kind}. {_ONLY_CUBES}")


def _is_scrambled(path: Path, header: Dataset, sop_class: str) -> bool:
    """Whether the object is a Zeiss export whose pixels are in a private, scrambled format."""
    if "zeiss" not in text(header, "Manufacturer").casefold():
        return False
    if "PixelData" not in header and has_zeiss_frames(header):
        return True
    if sop_class == uid.RawDataStorage:
        kind = header.get_item(_ZEISS_TYPE_TAG, keep_deferred=True)  # a large one stays on disk
        return "CapeCod" in str(kind and kind.value) or "PixelData" in header
    pixels = header.get_item("PixelData", keep_deferred=True)
    is_jpeg_2000 = header.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes
    if not (is_jpeg_2000 and isinstance(pixels, RawDataElement)):
        return False
    with path.open("rb") as file, suppress(struct.error):  # the decoder reports other damage
        file.seek(pixels.value_tell)
        for skip in (True, False):  # the Basic Offset Table, and then the first fragment
            group, element, length = struct.unpack("<HHL", file.read(8))
            if Tag(group, element) != ItemTag:
                return skip  # frames without an offset table or items
            file.seek(length * skip, SEEK_CUR)
        return not file.read(min(length, 8)).startswith(_JPEG_2000_MAGIC)
    return False
