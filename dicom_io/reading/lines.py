"""Each statement that a header makes of where its B-scans lie."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ai.core.codes import ReasonCode
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.header import frame_count, numbers, per_frame, pixel_spacing
from dicom_io.reading.localizer import FRAME_LOCATION, Localizer
from dicom_io.reading.stack import NOT_PARALLEL, Lines


def width_mm(header: Dataset) -> float:
    return float(pixel_spacing(header)[:, 1].mean() * header.Columns)


def on_localizer(header: Dataset, localizer: Localizer) -> Lines | None:
    """A line's length gives the photograph its scale."""
    if (ends := _ends(header, localizer)) is None:
        return None
    length = np.linalg.norm(ends[1], axis=1, keepdims=True)
    pixel_mm = width_mm(header) / float(length.mean())
    is_rounded = not (ends[0] % 1).any()
    return Lines(ends[0] * pixel_mm, ends[1] / length, pixel_mm * is_rounded)


def drawn_width_mm(header: Dataset, localizer: Localizer) -> float | None:
    """Of the B-scans, by the photograph's own scale."""
    if not localizer.pixel_mm or (ends := _ends(header, localizer)) is None:
        return None
    return float(np.linalg.norm(ends[1], axis=1).mean() * localizer.pixel_mm[1])


def in_patient(header: Dataset) -> Lines | None:
    position, directions = _positions(header), _directions(header)
    if position is None or directions is None:
        return None
    return Lines(position[:, [0, 2]], directions)


def by_number(header: Dataset) -> Lines | None:
    """From an orientation and Spacing Between Slices alone, which leave open which end is which."""
    step = numbers(header, "PixelMeasuresSequence", "SpacingBetweenSlices", 1)
    if step is None or (directions := _directions(header)) is None:
        return None
    number = numbers(header, "FrameContentSequence", "InStackPositionNumber", 1)
    number = np.arange(frame_count(header), dtype=float)[:, None] if number is None else number
    return Lines(number * abs(step) * directions[:, ::-1] * (-1, 1), directions)


def has_nominal_orientation(header: Dataset) -> bool:
    """Devices write this one whichever way they scanned."""
    directions = _directions(header)
    return directions is not None and np.allclose(directions, (1, 0), atol=1e-6)


def has_nominal_positions(header: Dataset) -> bool:
    """They only count the frames, upwards from the origin."""
    position = _positions(header)
    if position is None or position[:, :2].any():
        return False
    return bool(position[0, 2] == 0 and (np.diff(position[:, 2]) > 0).all())


def _ends(
    header: Dataset, localizer: Localizer
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """Each line's start, and the way to its end."""
    points = per_frame(header, FRAME_LOCATION, "ReferenceCoordinates")
    curved = "NONLINEAR" in per_frame(header, FRAME_LOCATION, "OphthalmicImageOrientation")
    if curved or any(np.size(each) > 4 for each in points):
        raise NotAnalyzableError(ReasonCode.NOT_A_RASTER, NOT_PARALLEL)
    is_line = [np.size(each) == 4 and each[:2] != each[2:] for each in points]
    if not any(is_line):
        return None
    # The patient geometry that would stand in for them may be nominal.
    if (
        not all(is_line)
        or (ends := numbers(header, FRAME_LOCATION, "ReferenceCoordinates", 4)) is None
    ):
        raise UnreadableError(
            ReasonCode.GEOMETRY_MISSING,
            "Some B-scans lack their frame location. Export the scan again.",
        )
    start, end = localizer.en_face(ends[:, :2]), localizer.en_face(ends[:, 2:])
    return start, end - start


def _positions(header: Dataset) -> NDArray[np.float64] | None:
    return numbers(header, "PlanePositionSequence", "ImagePositionPatient", 3)


def _directions(header: Dataset) -> NDArray[np.float64] | None:
    orientation = numbers(header, "PlaneOrientationSequence", "ImageOrientationPatient", 6)
    # The beam must run from front to back, or the other two axes say nothing of the retina.
    if orientation is None or (np.abs(orientation[:, 4]) < 0.99).any():
        return None
    directions = orientation[:, [0, 2]]
    length = np.linalg.norm(directions, axis=1, keepdims=True)
    return directions / length if (length > 0.9).all() else None
