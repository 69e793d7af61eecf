"""Find the circular B-scans of an object, and where each starts and which way it runs."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from ai.core.ring import USUAL_DIAMETER_MM, Circle
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading.geometry import REL_TOLERANCE
from dicom_io.reading.header import (
    description_of,
    frame_count,
    items_of,
    per_frame,
    pixel_spacing,
    text,
)
from dicom_io.reading.localizer import FRAME_LOCATION, Localizer

_DIAMETER_MM = 2.8, 5.2
_MIN_POINTS, _MIN_COLUMNS, _MAX_CIRCLES, _MAX_PIXEL = 8, 128, 8, 1e6
_MAX_WOBBLE, _MAX_UNEVEN_DEG = 0.05, 3  # of the radius; of any point from its even place
_CIRCLE_CODE = "128284"
_CIRCLE_WORDS = re.compile(r"(?<![a-z])(circle|circular|ring|(peri|circum)papillary)(?![a-z])")


def is_ring_scan(header: Dataset) -> bool:
    """Whether some frame's location is a curve, or a lone frame without one is called a circle."""
    return bool(_curves(header)) or _is_unplaced_circle(header)


def read_circles(header: Dataset, eye: Eye, localizer: Localizer) -> tuple[Circle, ...]:
    """Return a ring scan's circles, the one nearest the usual diameter first.

    Raise NotAnalyzableError if none is a circle of a peripapillary size, and UnreadableError if a
    diameter contradicts the localizer.
    """
    spacing, curves = pixel_spacing(header), _curves(header)
    diameters = spacing[:, 1] * header.Columns / np.pi
    if len(curves) > _MAX_CIRCLES or len({round(spacing[n, 0], 5) for n in curves}) > 1:
        raise NotAnalyzableError(
            ReasonCode.NOT_A_RASTER,
            f"The scan has over {_MAX_CIRCLES} curved B-scans, or they differ in axial spacing.",
        )
    circles = [Circle(diameter_mm=diameters[0], frame=1)] if _is_unplaced_circle(header) else []
    temporal = -1 if eye == Eye.RIGHT else 1
    for n, values in curves.items():
        points = np.nan_to_num(np.reshape(values, (-1, 2))).clip(-_MAX_PIXEL, _MAX_PIXEL)
        if not (fitted := _fit_circle(localizer.en_face(points) * (temporal, 1))):
            continue
        radius, start_deg, is_reversed = fitted
        if localizer.pixel_mm:
            _check_diameter(diameters[n], 2 * radius * localizer.pixel_mm[1])
        circles.append(
            Circle(
                diameter_mm=diameters[n], frame=n + 1, start_deg=start_deg, is_reversed=is_reversed
            )
        )
    if not circles:
        raise NotAnalyzableError(
            ReasonCode.NOT_A_RASTER, "The B-scans are neither parallel lines nor whole circles."
        )
    circles.sort(key=lambda each: abs(each.diameter_mm - USUAL_DIAMETER_MM))
    usable = [each for each in circles if _DIAMETER_MM[0] <= each.diameter_mm <= _DIAMETER_MM[1]]
    if not usable or header.Columns < _MIN_COLUMNS:
        raise NotAnalyzableError(
            ReasonCode.CIRCLE_SIZE,
            f"The circle is {circles[0].diameter_mm:.1f} mm across, with {header.Columns} A-scans. "
            f"One about the disc must be {_DIAMETER_MM[0]} to {_DIAMETER_MM[1]} mm across, with "
            f"{_MIN_COLUMNS} or more.",
        )
    return tuple(usable)


def _curves(header: Dataset) -> dict[int, Sequence[float]]:
    """Return the coordinates of each frame location that is a curve, by frame from 0."""
    located = enumerate(per_frame(header, FRAME_LOCATION, "ReferenceCoordinates"))
    return {
        n: values
        for n, values in located
        if isinstance(values, list | MultiValue)
        and len(values) >= 2 * _MIN_POINTS
        and len(values) % 2 == 0
        and isinstance(values[0], float)
        and len({*values[:: len(values) // _MIN_POINTS]}) > 2  # and not one point, as a filler is
    }


def _is_unplaced_circle(header: Dataset) -> bool:
    if frame_count(header) > 1 or _curves(header):
        return False
    if "NONLINEAR" in per_frame(header, FRAME_LOCATION, "OphthalmicImageOrientation"):
        return True
    if np.size(per_frame(header, FRAME_LOCATION, "ReferenceCoordinates")[0]) == 4:
        return False  # a straight line, whatever it is called
    words = description_of(header)
    codes = {text(each, "CodeValue") for each in items_of(header, "ScanPatternTypeCodeSequence")}
    return _CIRCLE_CODE in codes or bool(_CIRCLE_WORDS.search(words))


def _fit_circle(points: NDArray[np.float64]) -> tuple[float, float, bool] | None:
    """Return the radius of evenly spaced points on a whole circle, the angle of the first, and
    whether they run clockwise. Return None for any other curve.
    """
    steps = np.linalg.norm(points - np.roll(points, 1, 0), axis=1)
    if steps[0] < steps.mean() / 2:  # some lists repeat their start
        points = points[:-1]
    x, y = (points - points.mean(0)).T
    radii, angles = np.hypot(x, y), np.degrees(np.unwrap(np.arctan2(y, x)))
    is_reversed = bool(angles[-1] < angles[0])
    starts = angles - np.linspace(0, -360 if is_reversed else 360, len(x), endpoint=False)
    radius, start_deg = float(radii.mean()), float(starts.mean())
    is_round = radius > 0 and np.abs(radii - radius).max() <= _MAX_WOBBLE * radius
    is_even = np.abs(starts - start_deg).max() <= _MAX_UNEVEN_DEG
    return (radius, round(start_deg, 2) % 360, is_reversed) if is_round and is_even else None


def _check_diameter(stated_mm: float, drawn_mm: float) -> None:
    if abs(stated_mm - drawn_mm) > REL_TOLERANCE * drawn_mm:
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT,
            f"The circle is {stated_mm:.2f} mm across by its Pixel Spacing, and {drawn_mm:.2f} mm "
            "on its localizer. Check the device's export.",
        )
