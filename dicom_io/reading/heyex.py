"""Read a Heidelberg Eye Explorer (HEYEX) raw export, a .vol file, with eyepy's layout of it."""

import math
from datetime import UTC, datetime, timedelta, timezone
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ai.core.codes import Reason, ReasonCode
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.demographics import Demographics
from dicom_io.reading.exports import (
    Bscans,
    Export,
    Geometry,
    check_file_size,
    check_shape,
    not_whole,
    parsing,
    stack_frames,
    with_latin1,
)
from dicom_io.reading.header import EYES
from dicom_io.reading.stack import ALIGNED_MM, NOT_PARALLEL

SPECTRALIS = "Heidelberg Engineering", "Spectralis", ""
CIRCLE, RADIAL, _RADIAL_AND_CIRCLES = 2, 5, 6  # scan patterns
NOT_A_RASTER = Reason(ReasonCode.NOT_A_RASTER, NOT_PARALLEL)
_FORMAT = "Heidelberg .vol export"
_MIN_BSCAN_BYTES = 256  # of a B-scan's own header
_NO_DATE = ("1601-01-01", "1899-12-30")  # zero, in each of the format's two date types
_HOUR, _MAX_VISIT = timedelta(hours=1), timedelta(hours=2)
_UTC_OFFSETS = range(-12, 15)


def list_vol(path: Path) -> list[Export]:
    """List a .vol file's one scan. The format holds no patient name or sex."""
    check_file_size(path)
    with parsing(_FORMAT):
        vol = _layouts()[0].parse_file(path)
        if vol.n_bscans > path.stat().st_size // _MIN_BSCAN_BYTES:
            raise not_whole(_FORMAT)
        check_shape((vol.n_bscans, vol.size_y, vol.size_x))
        born, exam, visit = (
            None if when.startswith(_NO_DATE) else datetime.fromisoformat(when)
            for when in (vol.dob, vol.exam_time, vol.visit_date)
        )
        patient = Demographics(patient_id=vol.patient_id, birth_date=born.date() if born else None)
        taken = local_time(exam, visit) if exam else None
    return [Export(partial(_load, path), patient, taken, SPECTRALIS)]


def local_time(exam: datetime, visit: datetime | None = None) -> datetime:
    """Put a scan's time, which HEYEX gives in UTC, into the zone where it was taken.

    No zone is stored, but the start of the visit is in local time. This computer's zone is used
    unless that contradicts it; then it is the whole hour that puts the scan just after that start.
    """
    here = exam.replace(tzinfo=UTC).astimezone()
    if visit is None or not (visit.hour or visit.minute or visit.second):
        return here
    hours = math.ceil((visit - exam) / _HOUR)
    if timedelta() <= here.replace(tzinfo=None) - visit <= _MAX_VISIT or hours not in _UTC_OFFSETS:
        return here
    return here.astimezone(timezone(hours * _HOUR))


def to_gray(reflectivity: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Scale a B-scan as HEYEX shows it. Any value that marks a missing pixel becomes black."""
    from eyepy.core.utils import from_vol_intensity

    return np.asarray(from_vol_intensity(np.where(reflectivity < 1.99, reflectivity, 0).clip(0)))


def no_bscans() -> NotAnalyzableError:
    """Build the error for a series of an .e2e or XML export that is not OCT."""
    return NotAnalyzableError(
        ReasonCode.NOT_TOMOGRAPHY, "The series holds fundus images, and no B-scans."
    )


def fundus_ends(points: list[tuple[float, float, float, float]]) -> NDArray[np.float64]:
    """Convert each B-scan's start and end on the localizer, whose y axis points down."""
    return np.asarray(np.reshape(points, (-1, 2, 2)) * (1, -1), np.float64)


@cache
def _layouts() -> tuple[Any, Any]:
    """Return the layouts of the file's header, and of the whole file."""
    from construct import Struct
    from eyepy.io.he.vol_reader import vol_format  # eyepy takes half a second to import

    *fields, localizer, bscans = vol_format.subcons
    header = with_latin1(Struct(*fields))
    return header, Struct(*header.subcons, localizer, bscans)


def _load(path: Path) -> Bscans:
    with parsing(_FORMAT):
        vol = _layouts()[1].parse_file(path)
    frames = stack_frames((to_gray(each.data) for each in vol.bscans), vol.n_bscans)
    ends = fundus_ends([(b.start_x, b.start_y, b.end_x, b.end_y) for b in vol.bscans])
    geometry = Geometry(
        eye=EYES.get(vol.scan_position.upper()), axial_mm=vol.scale_y, lateral_mm=vol.scale_x
    )
    if vol.scan_pattern == CIRCLE:
        is_placed = (ends[:, 0] != ends[:, 1]).any()
        return Bscans(frames, geometry, ends if is_placed else None, circles=len(frames))
    if vol.scan_pattern == _RADIAL_AND_CIRCLES:
        return Bscans(frames, geometry, ends, circles=_count_circles(ends))
    if vol.scan_pattern == RADIAL:
        return Bscans(frames, geometry, ends, not_analyzable=NOT_A_RASTER)
    return Bscans(frames, geometry.model_copy(update={"between_mm": vol.distance or None}), ends)


def _count_circles(ends: NDArray[np.float64]) -> int:
    """Count the circles that follow the radial lines. Their centre is the lines' middle."""
    is_circle = np.hypot(*(ends[:, 1] - ends[0].mean(0)).T) <= ALIGNED_MM
    if not (count := int(is_circle.sum())) or not is_circle[-count:].all():
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT, "The circles do not lie about the radial lines' centre."
        )
    return count
