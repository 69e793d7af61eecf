"""Find a raster's direction and B-scan spacing, cross-checking the attributes that give them."""

import math
from contextlib import suppress

import numpy as np
from pydicom import Dataset

from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from ai.core.volume import Raster
from dicom_io.core.errors import NotAnalyzableError, UnreadableError
from dicom_io.reading import lines
from dicom_io.reading.header import MAX_WIDTH_MM, frame_count, numbers, pixel_spacing, text
from dicom_io.reading.localizer import Localizer
from dicom_io.reading.stack import Placement, Stack, build_stack
from dicom_io.reading.stand_ins import check_not_stand_in

REL_TOLERANCE = 0.05  # how far two values for the same distance may differ, as a fraction
_BEAM_MM = 0.025  # a Slice Thickness up to this may be the width of the beam
_LEVEL_DEG, _SAME_DIRECTION_DEG = 1, 30
_NO_LOCALIZER = Localizer()


def read_raster(
    header: Dataset, eye: Eye, localizer: Localizer = _NO_LOCALIZER
) -> tuple[Raster, Placement]:
    """Return a scan's raster, and the order and direction of its frames.

    Ophthalmic Frame Location is preferred, then Plane Position and Orientation, then Spacing
    Between Slices. Raise UnreadableError if the geometry is missing or contradictory, and
    NotAnalyzableError if it is not a raster.
    """
    spacing = pixel_spacing(header)
    axial_mm, lateral_mm = spacing.mean(0).tolist()
    if not np.allclose(spacing, spacing[0], rtol=0.01):
        raise NotAnalyzableError(
            ReasonCode.NOT_A_RASTER, "The B-scans differ in pixel spacing, so they are not a cube."
        )
    located, positioned = lines.on_localizer(header, localizer), lines.in_patient(header)
    if located:
        stack, in_patient = build_stack(located, eye), None
        with suppress(NotAnalyzableError):  # positions that form no raster are placeholders
            in_patient = build_stack(positioned, eye) if positioned else None
        _check_row_before_column(header, eye, localizer, stack, in_patient)
        between_mm = _cross_check_spacing(header, stack, in_patient, localizer)
        knows_up = localizer.confirms_direction or _agree_on_up(header, stack, in_patient)
    elif found := positioned or lines.by_number(header):
        stack = build_stack(found, eye)
        between_mm = stack.between_mm
        check_not_stand_in(header, between_mm, lateral_mm)
        if conflicts := _conflicting_mm(header, between_mm):
            raise _spacing_error(between_mm, *conflicts)
        nominal = not positioned or lines.has_nominal_positions(header)
        if nominal and _is_lateral(header, between_mm) and frame_count(header) != header.Columns:
            raise UnreadableError(
                ReasonCode.GEOMETRY_MISSING,
                "The only distance given between B-scans is that between A-scans, which some "
                "exports fill in. Set the device to export Ophthalmic Frame Location (0022,0031).",
            )
        # Converters number their frames upwards, whichever way the device scanned.
        knows_up = not (nominal or text(header, "ImageType").startswith("DERIVED"))
    else:
        raise UnreadableError(
            ReasonCode.GEOMETRY_MISSING,
            "The scan does not say where its B-scans lie. Set the device to export Ophthalmic "
            "Frame Location (0022,0031), or Plane Position and Orientation.",
        )
    if not knows_up and abs(stack.angle_deg) > _LEVEL_DEG:
        raise UnreadableError(
            ReasonCode.GEOMETRY_MISSING,
            "The raster is tilted or vertical, and the header leaves open from which side it was "
            "scanned. Export it with frame locations, and a localizer with a Patient Orientation.",
        )
    if between_mm * (frame_count(header) - 1) > MAX_WIDTH_MM:
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT,
            f"The B-scans are said to be {between_mm:g} mm apart, which is not plausible for a "
            "retinal scan with this many B-scans. Check the device's export.",
        )
    return Raster(between_mm, axial_mm, lateral_mm, stack.angle_deg, knows_up), stack.placement


def _check_row_before_column(
    header: Dataset, eye: Eye, localizer: Localizer, on_photo: Stack, in_patient: Stack | None
) -> None:
    """Raise UnreadableError if the frame locations fit the positions only as (column, row).

    Either of the two may be at fault, so neither is used. Nominal positions are no evidence.
    """
    if not in_patient or lines.has_nominal_positions(header) or _run_alike(on_photo, in_patient):
        return
    with suppress(NotAnalyzableError):
        found = lines.on_localizer(header, localizer, swapped=True)
        if (
            found
            and _run_alike(swapped := build_stack(found, eye), in_patient)
            and np.array_equal(swapped.placement.order, in_patient.placement.order)
        ):
            raise UnreadableError(
                ReasonCode.GEOMETRY_CONFLICT,
                "Frame Location and Plane Position disagree on which way the B-scans run. The "
                "Reference Coordinates (0022,0032) seem to give the column before the row. Check "
                "the device's export.",
            )


def _run_alike(one: Stack, other: Stack) -> bool:
    """Whether two stacks agree on the direction in which the source's columns advance."""
    angles = [each.angle_deg + 180 * each.placement.mirrored for each in (one, other)]
    apart = math.radians(angles[0] - angles[1])
    return math.cos(apart) >= math.cos(math.radians(_SAME_DIRECTION_DEG))


def _agree_on_up(header: Dataset, on_photo: Stack, in_patient: Stack | None) -> bool:
    """Whether the frame locations and the patient geometry agree on which side is superior.

    Raise UnreadableError if they disagree on the B-scans' direction. Nominal (placeholder) patient
    geometry is ignored.
    """
    nominal = lines.has_nominal_orientation(header)
    if in_patient is None or (nominal and lines.has_nominal_positions(header)):
        return True
    if not _run_alike(on_photo, in_patient):
        if nominal:
            return True
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT,
            "Frame Location and Plane Orientation disagree on which way the B-scans run. Send a "
            "localizer with a Patient Orientation, or check the device's export.",
        )
    return np.array_equal(on_photo.placement.order, in_patient.placement.order)


def _cross_check_spacing(
    header: Dataset, on_photo: Stack, in_patient: Stack | None, localizer: Localizer
) -> float:
    """Return the B-scan spacing of a scan that has frame locations.

    Raise UnreadableError if another attribute contradicts their spacing and none confirms it.
    """
    photo_mm = on_photo.between_mm
    if in_patient and _agree(header, photo_mm, in_patient.between_mm):
        return in_patient.between_mm  # the more precise of the two
    if any(_agree(header, photo_mm, mm) for mm in _stated_mm(header)):
        return photo_mm
    positions_mm = [in_patient.between_mm] if in_patient else []
    positions_mm = [mm for mm in positions_mm if not _is_lateral(header, mm)]
    conflicts = _conflicting_mm(header, photo_mm) + positions_mm
    drawn_mm, width_mm = lines.drawn_width_mm(header, localizer), lines.width_mm(header)
    if drawn_mm is None:
        if conflicts:
            raise _spacing_error(
                photo_mm, *conflicts, remedy="Send the localizer, with its Pixel Spacing, or check"
            )
        return photo_mm
    if not math.isclose(drawn_mm, width_mm, rel_tol=REL_TOLERANCE):
        raise UnreadableError(
            ReasonCode.GEOMETRY_CONFLICT,
            f"The B-scans are {width_mm:.1f} mm wide by their Pixel Spacing, and {drawn_mm:.1f} mm "
            "by their localizer's. Check the device's export.",
        )
    # The localizer overrides Slice Thickness, and nominal positions, which may derive from that.
    if positions_mm and not lines.has_nominal_positions(header):
        raise _spacing_error(photo_mm, *conflicts)
    return photo_mm


def _stated_mm(header: Dataset) -> list[float]:
    keywords = ("SpacingBetweenSlices", "SliceThickness")
    stated = (numbers(header, "PixelMeasuresSequence", keyword, 1) for keyword in keywords)
    return [abs(float(mm[0, 0])) for mm in stated if mm is not None]


def _conflicting_mm(header: Dataset, between_mm: float) -> list[float]:
    """Return the stated spacings that contradict `between_mm`, or none if any confirms it."""
    stated = _stated_mm(header)
    if any(_agree(header, between_mm, mm) for mm in stated):
        return []
    return [mm for mm in stated if not _is_placeholder(header, mm)]


def _is_placeholder(header: Dataset, mm: float) -> bool:
    """Whether a stated B-scan spacing may really be the beam's width or the A-scan spacing."""
    return mm <= _BEAM_MM or _is_lateral(header, mm)


def _is_lateral(header: Dataset, mm: float) -> bool:
    return math.isclose(mm, pixel_spacing(header)[0, 1], rel_tol=0.01)


def _agree(header: Dataset, one_mm: float, other_mm: float) -> bool:
    """Whether two B-scan spacings match.

    The tolerance allows for exports that divide the height by the number of B-scans, not of gaps.
    """
    return math.isclose(one_mm, other_mm, rel_tol=max(REL_TOLERANCE, 1.01 / frame_count(header)))


def _spacing_error(*stated_mm: float, remedy: str = "Check") -> UnreadableError:
    stated = " and ".join(dict.fromkeys(f"{mm:.3f} mm" for mm in stated_mm))
    return UnreadableError(
        ReasonCode.GEOMETRY_CONFLICT,
        f"The header gives the distance between B-scans as {stated}. {remedy} the device's export.",
    )
