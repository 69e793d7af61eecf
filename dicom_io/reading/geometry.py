"""Work out from the header where each B-scan lies on the retina."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.anatomy import Eye
from ai.volume import Raster
from dicom_io.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.header import numbers, per_frame, pixel_spacing, text

AGREEMENT = 0.05  # between two statements of the distance between B-scans
_NOT_PARALLEL = (
    "The B-scans are not parallel lines, as in a radial or circle scan. Only macular cubes are "
    "analysed."
)


@dataclass(frozen=True)
class Placement:
    """The way from the source's frames and pixels to the canonical volume, and back."""

    order: NDArray[np.intp]  # the source frame of each canonical B-scan
    mirrored: bool

    def to_canonical(self, frames: NDArray[Any]) -> NDArray[Any]:
        return frames[self.order, :, :: -1 if self.mirrored else 1]

    def to_source(self, bscans: NDArray[Any]) -> NDArray[Any]:
        return bscans[np.argsort(self.order), :, :: -1 if self.mirrored else 1]


@dataclass(frozen=True)
class Lines:
    """Each frame's start, and the unit vector of its columns: mm to the patient's left, and up."""

    starts: NDArray[np.float64]
    directions: NDArray[np.float64]


@dataclass(frozen=True)
class Stack:
    placement: Placement
    between_mm: float
    angle_deg: float


def read_raster(header: Dataset, eye: Eye) -> tuple[Raster, Placement]:
    spacing = pixel_spacing(header)
    axial_mm, lateral_mm = spacing.mean(0).tolist()
    if not np.allclose(spacing, spacing[0], rtol=0.01):
        raise NotAnalyzableError("The B-scans differ in pixel spacing, so they are not a cube.")
    located = _on_localizer(header, lateral_mm * header.Columns)
    on_photo = stack_of(located, eye) if located else None
    positioned = _in_patient(header)
    # Direction comes from the localizer where there is one, since patient geometry is often
    # nominal. So patient geometry that is no raster at all is then simply left aside.
    try:
        in_patient = stack_of(positioned, eye) if positioned else None
    except NotAnalyzableError:
        if on_photo is None:
            raise
        in_patient = None
    stack = on_photo or in_patient
    if stack is None:
        raise UnreadableError(
            "The scan does not say where its B-scans lie. Set the device to export Ophthalmic "
            "Frame Location (0022,0031), or Plane Position and Orientation."
        )
    between_mm = _between_mm(header, in_patient, on_photo, lateral_mm)
    # Converters number their frames upwards, whichever way the device scanned.
    knows_up = on_photo is not None or not text(header, "ImageType").startswith("DERIVED")
    if not knows_up and abs(stack.angle_deg) > 1:
        raise UnreadableError("The scan is a converted copy whose direction cannot be trusted.")
    return Raster(between_mm, axial_mm, lateral_mm, stack.angle_deg, knows_up), stack.placement


def _on_localizer(header: Dataset, width_mm: float) -> Lines | None:
    """The localizer shows the patient's left on its right. A line's length gives it its scale."""
    group = "OphthalmicFrameLocationSequence"
    if "NONLINEAR" in per_frame(header, group, "OphthalmicImageOrientation"):
        raise NotAnalyzableError(_NOT_PARALLEL)
    ends = numbers(header, group, "ReferenceCoordinates", 4)
    if ends is None:
        return None
    start, end = ends[:, [1, 0]] * (1, -1), ends[:, [3, 2]] * (1, -1)
    length = np.linalg.norm(end - start, axis=1, keepdims=True)
    return Lines(start * width_mm / length.mean(), (end - start) / length) if length.all() else None


def _in_patient(header: Dataset) -> Lines | None:
    position = numbers(header, "PlanePositionSequence", "ImagePositionPatient", 3)
    orientation = numbers(header, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    # The beam must run from front to back, or the other two axes say nothing of the retina.
    if position is None or orientation is None or (np.abs(orientation[:, 4]) < 0.99).any():
        return None
    directions = orientation[:, [0, 2]]
    length = np.linalg.norm(directions, axis=1, keepdims=True)
    return Lines(position[:, [0, 2]], directions / length) if (length > 0.9).all() else None


def stack_of(lines: Lines, eye: Eye) -> Stack:
    nasal = (1 if eye == Eye.RIGHT else -1, 1)
    starts, directions = lines.starts * nasal, lines.directions * nasal
    if (directions @ directions[0] < math.cos(math.radians(1))).any():
        raise NotAnalyzableError(_NOT_PARALLEL)
    along = directions.mean(0) / np.linalg.norm(directions.mean(0))
    mirrored = bool(along.sum() < 0)
    x, y = -along if mirrored else along
    offsets = starts @ (-y, x)
    order = np.argsort(offsets)
    between_mm = float(np.ptp(offsets)) / (len(offsets) - 1)
    even = offsets.min() + between_mm * np.arange(len(offsets))
    if between_mm < 0.001:
        raise NotAnalyzableError("The B-scans all lie on one line, so they are not a cube.")
    if np.abs(offsets[order] - even).max() > 0.3 * between_mm or np.ptp(starts @ along) > 0.1:
        raise NotAnalyzableError(
            "The B-scans are not evenly spaced and aligned. Some may be missing from the export."
        )
    return Stack(Placement(order, mirrored), between_mm, math.degrees(math.atan2(y, x)))


def _between_mm(
    header: Dataset, in_patient: Stack | None, on_photo: Stack | None, lateral_mm: float
) -> float:
    """Slice Thickness is only a witness: some exports fill it with the lateral spacing."""
    if on_photo is None:
        assert in_patient is not None
        return in_patient.between_mm
    # Positions may have been computed from Slice Thickness, so the two cannot outvote the photo.
    photo_mm, witnesses = on_photo.between_mm, []
    if in_patient:
        if math.isclose(in_patient.between_mm, photo_mm, rel_tol=AGREEMENT):
            return in_patient.between_mm  # the finer of the two statements
        witnesses.append(in_patient.between_mm)
    thickness = numbers(header, "PixelMeasuresSequence", "SliceThickness", 1)
    if thickness is not None and not np.isclose(thickness[0, 0], (0, lateral_mm), 0.01).any():
        witnesses.append(float(thickness[0, 0]))
    if not witnesses or math.isclose(witnesses[-1], photo_mm, rel_tol=AGREEMENT):
        return photo_mm
    stated = " and ".join(dict.fromkeys(f"{mm:.3f} mm" for mm in (photo_mm, *witnesses)))
    raise UnreadableError(
        f"The header gives the distance between B-scans as {stated}. Check the device's export."
    )
