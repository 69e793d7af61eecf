"""Read the B-scans' lines on the retina from each set of attributes that can give them."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.header import frame_count, numbers, per_frame, pixel_spacing
from dicom_io.reading.localizer import FRAME_LOCATION, Localizer
from dicom_io.reading.stack import NOT_PARALLEL, Lines

_MIN_LINE_PIXELS = 1e-6  # a shorter frame location is a point, and has no direction


def width_mm(header: Dataset) -> float:
    """Return the B-scans' width according to their Pixel Spacing."""
    return float(pixel_spacing(header)[:, 1].mean() * header.Columns)


def on_localizer(header: Dataset, localizer: Localizer, *, swapped: bool = False) -> Lines | None:
    """Return the lines from Ophthalmic Frame Location, or None if it gives none.

    Its coordinates are localizer pixels, which are scaled to mm by the B-scans' known width.
    `swapped` reads them as (column, row), against the standard.
    """
    if (ends := _frame_locations(header, localizer, swapped=swapped)) is None:
        return None
    length = np.linalg.norm(ends[1], axis=1, keepdims=True)
    pixel_mm = width_mm(header) / float(length.mean())
    is_rounded = not (ends[0] % 1).any()
    return Lines(ends[0] * pixel_mm, ends[1] / length, pixel_mm * is_rounded)


def drawn_width_mm(header: Dataset, localizer: Localizer) -> float | None:
    """Return the B-scans' width according to the localizer's Pixel Spacing, if it has one."""
    if not localizer.pixel_mm or (ends := _frame_locations(header, localizer)) is None:
        return None
    return float(np.linalg.norm(ends[1], axis=1).mean() * localizer.pixel_mm[1])


def in_patient(header: Dataset) -> Lines | None:
    """Return the lines from Image Position and Orientation (Patient), or None if unusable."""
    position, directions = _positions(header), _directions(header)
    if position is None or directions is None:
        return None
    return Lines(position[:, [0, 2]], directions)


def by_number(header: Dataset) -> Lines | None:
    """Return the lines from the orientation, Spacing Between Slices and the frames' order.

    These do not tell on which side the raster starts.
    """
    step = numbers(header, "PixelMeasuresSequence", "SpacingBetweenSlices", 1)
    if step is None or (directions := _directions(header)) is None:
        return None
    number = numbers(header, "FrameContentSequence", "InStackPositionNumber", 1)
    number = np.arange(frame_count(header), dtype=float)[:, None] if number is None else number
    return Lines(number * abs(step) * directions[:, ::-1] * (-1, 1), directions)


def has_nominal_orientation(header: Dataset) -> bool:
    """Whether the B-scans run along the patient's x axis, which may be only a placeholder.

    Devices write this orientation whichever way they scanned.
    """
    directions = _directions(header)
    return directions is not None and np.allclose(directions, (1, 0), atol=1e-6)


def has_nominal_positions(header: Dataset) -> bool:
    """Whether the positions are placeholders that only count the frames, up from the origin."""
    position = _positions(header)
    if position is None or position[:, :2].any():
        return False
    return bool(position[0, 2] == 0 and (np.diff(position[:, 2]) > 0).all())


def _frame_locations(
    header: Dataset, localizer: Localizer, *, swapped: bool = False
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Return each frame location's start and its vector to the end, in localizer pixels."""
    points = per_frame(header, FRAME_LOCATION, "ReferenceCoordinates")
    curved = "NONLINEAR" in per_frame(header, FRAME_LOCATION, "OphthalmicImageOrientation")
    if curved or any(np.size(each) > 4 for each in points):
        raise NotAnalyzableError(ReasonCode.NOT_A_RASTER, NOT_PARALLEL)
    is_line = [np.size(each) == 4 and each[:2] != each[2:] for each in points]
    if not any(is_line):
        return None
    # Patient geometry is no fallback for missing frame locations, since it may be nominal.
    ends = numbers(header, FRAME_LOCATION, "ReferenceCoordinates", 4)
    if ends is None or (np.hypot(*(ends[:, 2:] - ends[:, :2]).T) < _MIN_LINE_PIXELS).any():
        raise UnreadableError(
            ReasonCode.GEOMETRY_MISSING,
            "Some B-scans lack their frame location. Export the scan again.",
        )
    ends = ends[:, [1, 0, 3, 2]] if swapped else ends
    start, end = localizer.en_face(ends[:, :2]), localizer.en_face(ends[:, 2:])
    return start, end - start


def _positions(header: Dataset) -> NDArray[np.float64] | None:
    return numbers(header, "PlanePositionSequence", "ImagePositionPatient", 3)


def _directions(header: Dataset) -> NDArray[np.float64] | None:
    """Return each B-scan's en face unit vector from Image Orientation (Patient), if usable."""
    orientation = numbers(header, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    # A-scans must run along the patient's y axis, or x and z are not the plane of the retina.
    if orientation is None or (np.abs(orientation[:, 4]) < 0.99).any():
        return None
    directions = orientation[:, [0, 2]]
    length = np.linalg.norm(directions, axis=1, keepdims=True)
    return directions / length if (length > 0.9).all() else None
