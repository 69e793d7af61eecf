"""Which of a patient's scans may be compared. Reports, charts and audit queries all use this.

| Use                                     | Same person      | Device and protocol | Segmenter |
|-----------------------------------------|------------------|---------------------|-----------|
| Change, charts, inter-eye difference    | `of_same_person` | The same            | The same  |
| New fluid, which any device shows       | `of_same_person` | Any                 | Any       |
| Withdrawing reports that show a scan    | Not ruled out    | The same            | Any       |
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from dicom_io.reading.acquisition import Acquisition

T = TypeVar("T")

# One protocol varies: a device scales by each eye's focus, and tilts the raster to each eye's disc.
_SIZE_TOLERANCE, _ANGLE_TOLERANCE_DEG = 0.12, 30
_MAX_GAP = timedelta(hours=2)  # between scans of one visit that spans midnight
_TRAITS: tuple[Callable[[Acquisition], object], ...] = (
    lambda scan: scan.birth_date,
    lambda scan: scan.sex if scan.sex in ("F", "M") else None,
)


def are_of_several_people(scans: Sequence[Acquisition]) -> bool:
    """Whether scans under one patient ID disagree on the birth date or the sex."""
    return bool(_conflicting_traits(scans))


def of_same_person(
    new: Acquisition, others: Iterable[T], acquisition: Callable[[T], Acquisition]
) -> list[T]:
    """Return those of `others` that are of the same person as `new`, judged by all under its ID.

    Several people often share a placeholder ID. Where its scans disagree on the birth date or the
    sex, a scan that lacks that value could be anybody's, and matches no other.
    """
    under_id = [each for each in others if _have_same_id(new, acquisition(each))]
    traits = _conflicting_traits([new, *map(acquisition, under_id)])
    return [
        each
        for each in under_id
        if all(trait(new) and trait(new) == trait(acquisition(each)) for trait in traits)
    ]


def have_same_setup(one: Acquisition, other: Acquisition) -> bool:
    """Whether two scans come from one device, with one protocol."""
    a, b = one.protocol, other.protocol
    return (
        one.device == other.device
        and a.columns == b.columns
        and abs(a.bscans - b.bscans) <= 1  # a Spectralis "61-line" scan can have 60
        and math.isclose(a.width_mm, b.width_mm, rel_tol=_SIZE_TOLERANCE)
        and math.isclose(a.height_mm, b.height_mm, rel_tol=_SIZE_TOLERANCE)
        and abs((a.angle_deg - b.angle_deg + 90) % 180 - 90) <= _ANGLE_TOLERANCE_DEG
    )


def may_have_been_compared(one: Acquisition, other: Acquisition) -> bool:
    """Whether some report may show both scans, whatever models and other scans existed then."""
    is_possible = _have_same_id(one, other) and not are_of_several_people([one, other])
    return is_possible and have_same_setup(one, other)


def are_of_one_visit(one: Acquisition, other: Acquisition) -> bool:
    """Whether two scans are of one visit. A visit is a day, since some devices make a study for
    each eye. Scans without an acquisition time are of one visit if they share a study.
    """
    same_study = one.source.study_uid == other.source.study_uid
    if one.taken is None or other.taken is None:
        return same_study and one.taken == other.taken
    is_close = one.day == other.day or (same_study and abs(one.taken - other.taken) <= _MAX_GAP)
    return is_close and one.study_date == other.study_date


def _have_same_id(one: Acquisition, other: Acquisition) -> bool:
    return bool(one.patient_id) and (one.patient_id, one.issuer) == (other.patient_id, other.issuer)


def _conflicting_traits(scans: Sequence[Acquisition]) -> list[Callable[[Acquisition], object]]:
    return [trait for trait in _TRAITS if len(set(map(trait, scans)) - {None}) > 1]
