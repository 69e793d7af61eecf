"""Read an Ophthalmic Tomography object into the canonical volume."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom import Dataset

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from ai.core.ring import Circle
from ai.core.volume import GeometrySignature, Raster, Volume
from dicom_io.core.errors import ReadError, UnreadableError
from dicom_io.reading.acquisition import age_at_scan
from dicom_io.reading.circles import is_ring_scan, read_circles
from dicom_io.reading.demographics import NO_CORRECTION, HeaderCorrection
from dicom_io.reading.files import PIXEL_DESCRIPTION, read_header
from dicom_io.reading.geometry import read_raster
from dicom_io.reading.header import (
    check_frame_count,
    frame_count,
    pixel_spacing,
    read_eye,
    stated_eyes,
    text,
)
from dicom_io.reading.pixels import is_lossy, read_frames
from dicom_io.reading.scan_type import check_scan_pattern, check_tomogram
from dicom_io.reading.stack import Placement
from dicom_io.reading.study import Study, check_no_other_part, check_not_split, find_localizer


@dataclass(frozen=True)
class SourceScan:
    """A scan's header, its canonical volume, and the mapping back to the source's frames."""

    header: Dataset
    volume: Volume
    placement: Placement

    @property
    def signature(self) -> GeometrySignature:
        volume = self.volume
        return _signature(volume.eye, volume.raster, self.placement, volume.circles)


def read_tomogram_header(path: Path) -> Dataset:
    """Read and check the header of an Ophthalmic Tomography object of any scan pattern."""
    header = read_header(path)
    check_tomogram(path, header)
    if missing := [keyword for keyword in PIXEL_DESCRIPTION if not header.get(keyword)]:
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            f"The scan lacks {', '.join(missing)}. Check the device's export.",
        )
    check_frame_count(frame_count(header))
    uids = (text(header, f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
    if not all(each and "\\" not in each for each in uids):
        raise UnreadableError(
            ReasonCode.INVALID_HEADER,
            "The scan needs one Study, Series and SOP Instance UID. Check the device's export.",
        )
    return header


def read_scan(
    path: Path, study: Study = (), correction: HeaderCorrection = NO_CORRECTION
) -> SourceScan:
    """Read a raster or a ring scan, looking in `study` for its localizer and other parts of it.

    Raise NotAnalyzableError for any other object, and UnreadableError for a faulty one.
    """
    header, is_ring = _read_scan_header(path)
    eye, raster, placement, circles = _read_geometry(header, is_ring, study, correction)
    bscans = placement.to_canonical(read_frames(path, header))
    volume = Volume(
        bscans,
        raster,
        eye,
        text(header, "Manufacturer"),
        is_lossy(header),
        age_at_scan(header),
        circles,
    )
    return SourceScan(header, volume, placement)


def geometry_signature(
    path: Path, study: Study, correction: HeaderCorrection = NO_CORRECTION
) -> GeometrySignature | None:
    """Return the geometry, or the error, that a scan gets with these objects of its study.

    Return None if the scan is refused for a reason that no other object can change.
    """
    try:
        header, is_ring = _read_scan_header(path)
    except ReadError:
        return None
    try:
        return _signature(*_read_geometry(header, is_ring, study, correction))
    except ReadError as error:
        return GeometrySignature(error=error.code)


def _signature(
    eye: Eye, raster: Raster, placement: Placement, circles: tuple[Circle, ...]
) -> GeometrySignature:
    return GeometrySignature(
        eye=eye,
        between_mm=round(raster.between_mm, 4),
        angle_deg=round(raster.angle_deg),
        knows_up=raster.knows_up,
        mirrored=placement.mirrored,
        first_frame=int(placement.order[0]),
        circles=circles,
    )


def _read_scan_header(path: Path) -> tuple[Dataset, bool]:
    """Read a scan's header and whether it is a ring, with the checks that need no other object."""
    header = read_tomogram_header(path)
    if not (is_ring := is_ring_scan(header)):
        check_scan_pattern(header)
        check_not_split(header)
    return header, is_ring


def _read_geometry(
    header: Dataset, is_ring: bool, study: Study, correction: HeaderCorrection
) -> tuple[Eye, Raster, Placement, tuple[Circle, ...]]:
    """Apply the correction to the header, and return the scan's eye and geometry."""
    if not is_ring:
        check_no_other_part(header, study)
    localizer = find_localizer(header, study)
    correction.apply(header)
    # Read the geometry first, so that another pattern is skipped, not failed, without laterality.
    eye = min(stated_eyes(header), default=Eye.RIGHT)
    circles = read_circles(header, eye, localizer) if is_ring else ()
    if circles:
        axial_mm = float(pixel_spacing(header)[circles[0].frame - 1, 0])
        raster = Raster.of_circle(circles[0], axial_mm, header.Columns)
        placement = Placement(np.arange(frame_count(header)), mirrored=False)
    else:
        raster, placement = read_raster(header, eye, localizer)
    eye = read_eye(header)
    if localizer.eyes - {eye} and not correction.eye:
        raise UnreadableError(
            ReasonCode.LATERALITY_CONFLICT,
            "The scan and its localizer are marked as different eyes. Correct it on the device "
            "and export it again.",
        )
    return eye, raster, placement, circles
