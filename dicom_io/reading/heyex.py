"""Read a Heidelberg Eye Explorer (HEYEX) raw export, a .vol file, into the canonical volume."""

import math
import struct
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from ai.core.codes import ReasonCode
from ai.core.volume import Raster, Volume
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.geometry import REL_TOLERANCE
from dicom_io.reading.header import EYES, check_frame_count, is_plausible
from dicom_io.reading.limits import MAX_BYTES
from dicom_io.reading.scan_size import check_scan_size
from dicom_io.reading.stack import Lines, build_stack

_BSCAN_COUNT, _MIN_BSCAN_BYTES = struct.Struct("<16xL"), 256  # in the file's header; a B-scan's own
_MAX_POSITION_MM = 100  # the widest localizer is 30 mm
_NOT_WHOLE = "The file is not a whole Heidelberg .vol export. Export it again."
_NO_DATE = ("1601-01-01", "1899-12-30")  # zero, in each of the format's two date types


@dataclass(frozen=True)
class VolExport:
    """The scan and patient data of a .vol file. The format holds no patient name or sex."""

    volume: Volume
    patient_id: str
    born: datetime | None
    taken: datetime | None


def read_vol(path: Path) -> Volume:
    return read_export(path).volume


def read_export(path: Path) -> VolExport:
    """Read a .vol file that holds a parallel raster.

    Raise NotAnalyzableError for another scan pattern, and UnreadableError for a faulty file.
    """
    from eyepy.core.utils import from_vol_intensity  # eyepy takes seconds to import
    from eyepy.io.he import HeVolReader

    _check_size(path)
    try:
        vol = HeVolReader(path).parsed_file
    except OSError:
        raise
    except Exception as error:  # a damaged stream makes the parser raise nearly anything
        raise UnreadableError(ReasonCode.DAMAGED, _NOT_WHOLE) from error
    if vol.n_bscans < 2:
        raise NotAnalyzableError(
            ReasonCode.SINGLE_BSCAN, "The scan is a single line or circle, and not a raster."
        )
    if not (eye := EYES.get(vol.scan_position.strip().upper())):
        raise UnreadableError(
            ReasonCode.LATERALITY_MISSING, "The scan does not say which eye it shows."
        )
    if not is_plausible(np.array([vol.scale_y, vol.scale_x]), (vol.size_y, vol.size_x)).all():
        raise UnreadableError(
            ReasonCode.INVALID_PIXEL_SPACING,
            "The pixel spacing is not plausible for a retinal scan.",
        )
    # B-scan end points are in mm on the localizer, whose y axis points down.
    starts = np.array([(bscan.start_x, -bscan.start_y) for bscan in vol.bscans])
    ends = np.array([(bscan.end_x, -bscan.end_y) for bscan in vol.bscans])
    if not (np.abs([starts, ends]) <= _MAX_POSITION_MM).all():
        raise UnreadableError(ReasonCode.GEOMETRY_CONFLICT, "The B-scans lie outside any eye.")
    lines = ends - starts
    lengths = np.linalg.norm(lines, axis=1, keepdims=True)
    if not np.allclose(lengths, vol.size_x * vol.scale_x, rtol=REL_TOLERANCE):
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT, "The B-scans' lengths do not agree with pixel spacing."
        )
    stack = build_stack(Lines(starts, lines / lengths), eye)
    if not math.isclose(stack.between_mm, vol.distance, rel_tol=REL_TOLERANCE):
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT,
            "The B-scans' positions do not agree with the distance between them.",
        )
    frames = np.empty((vol.n_bscans, vol.size_y, vol.size_x), np.uint8)
    check_scan_size(frames.shape, frames.nbytes, (vol.scale_y, vol.scale_x))
    for frame, bscan in zip(frames, vol.bscans, strict=True):
        # A value that is no reflectivity becomes black, like those that HEYEX marks as missing.
        frame[:] = from_vol_intensity(np.where(np.isfinite(bscan.data), bscan.data, 0).clip(0))
    raster = Raster(stack.between_mm, vol.scale_y, vol.scale_x, stack.angle_deg)
    volume = Volume(stack.placement.to_canonical(frames), raster, eye, "Heidelberg Engineering")
    born, taken = (
        None if when.startswith(_NO_DATE) else datetime.fromisoformat(when)
        for when in (vol.dob, vol.exam_time)
    )
    return VolExport(volume, vol.patient_id.partition("\0")[0].strip(), born, taken)


def _check_size(path: Path) -> None:
    """Check the limits that bound the time and memory in which the file is parsed."""
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UnreadableError(
            ReasonCode.TOO_LARGE, f"The file is larger than the limit of {MAX_BYTES >> 20} MB."
        )
    with path.open("rb") as file:
        (count,) = _BSCAN_COUNT.unpack(file.read(_BSCAN_COUNT.size).ljust(_BSCAN_COUNT.size, b"\0"))
    if count > size // _MIN_BSCAN_BYTES:
        raise UnreadableError(ReasonCode.DAMAGED, _NOT_WHOLE)
    check_frame_count(count)
