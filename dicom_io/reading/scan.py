"""Read an Ophthalmic Tomography object into the canonical volume."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid

from ai.volume import Volume
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.files import PIXEL_DESCRIPTION, read_header
from dicom_io.reading.geometry import Placement, read_raster
from dicom_io.reading.header import frame_count, read_eye, text
from dicom_io.reading.pixels import read_frames

MOST_FRAMES = 2048


@dataclass(frozen=True)
class Scan:
    header: Dataset
    volume: Volume
    placement: Placement


def read_tomogram_header(path: Path) -> Dataset:
    header = read_header(path)
    sop_class = uid.UID(header.SOPClassUID)
    if sop_class != uid.OphthalmicTomographyImageStorage:
        kind = sop_class.name if sop_class.keyword else "of a private or unknown class"
        raise NotAnalyzableError(
            f"The object is {kind}. Only Ophthalmic Tomography Image Storage is analysed."
        )
    if missing := [keyword for keyword in PIXEL_DESCRIPTION if not header.get(keyword)]:
        raise UnreadableError(f"The scan lacks {', '.join(missing)}. Check the device's export.")
    if frame_count(header) > MOST_FRAMES:
        raise UnreadableError(f"The scan has more frames than the limit of {MOST_FRAMES}.")
    if not (header.get("StudyInstanceUID") and header.get("SeriesInstanceUID")):
        raise UnreadableError("The scan has no Study or Series Instance UID to file results under.")
    return header


def read_scan(path: Path) -> Scan:
    """Any parallel raster. Raise NotAnalyzableError for other objects, or UnreadableError."""
    header = read_tomogram_header(path)
    parts = int(
        header.get("InConcatenationTotalNumber") or (2 if "ConcatenationUID" in header else 1)
    )
    if parts > 1:
        raise NotAnalyzableError(
            "The object is one part of a concatenation. Set the device to send a cube whole."
        )
    if frame_count(header) == 1:
        raise NotAnalyzableError("The scan is a single line. Only macular cubes are analysed.")
    eye = read_eye(header)
    raster, placement = read_raster(header, eye)
    volume = Volume(
        placement.to_canonical(read_frames(path, header)),
        raster,
        eye,
        manufacturer=text(header, "Manufacturer"),
        lossy=text(header, "LossyImageCompression") == "01",
    )
    return Scan(header, volume, placement)
