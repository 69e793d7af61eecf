"""Which of a patient's scans may be compared. Every report, chart and audit query asks here.

| Use                                     | Same person      | Device and protocol | Segmenter |
|-----------------------------------------|------------------|---------------------|-----------|
| Change, charts, inter-eye difference    | `of_same_person` | The same            | The same  |
| New fluid: wet is wet on any device     | `of_same_person` | Any                 | Any       |
| Withdrawal, of all that may show a scan | Not ruled out    | The same            | Any       |
"""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from dicom_io.reading.acquisition import Acquisition

T = TypeVar("T")

# A device scales its millimetres by each eye's focus, and tilts a raster to each eye's disc.
_SAME_SIZE, _SAME_ANGLE_DEG = 0.12, 30
_ONE_SITTING = timedelta(hours=2)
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
    """Those of `others` that show the person in `new`, judged by all the scans under its ID.

    Several people often share a stand-in ID. Where its scans disagree on the birth date or the
    sex, one that lacks that value could be anybody's, and matches no other.
    """
    under_id = [each for each in others if _have_one_id(new, acquisition(each))]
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
        and math.isclose(a.width_mm, b.width_mm, rel_tol=_SAME_SIZE)
        and math.isclose(a.height_mm, b.height_mm, rel_tol=_SAME_SIZE)
        and abs((a.angle_deg - b.angle_deg + 90) % 180 - 90) <= _SAME_ANGLE_DEG
    )


def may_have_been_compared(one: Acquisition, other: Acquisition) -> bool:
    """Whether a report may show both, whatever models and other scans there were at its time."""
    is_possible = _have_one_id(one, other) and not are_of_several_people([one, other])
    return is_possible and have_same_setup(one, other)


def are_of_one_visit(one: Acquisition, other: Acquisition) -> bool:
    """A visit is a day, since some devices make a study for each eye. Without a day, a study."""
    one_study = one.source.study_uid == other.source.study_uid
    if one.taken is None or other.taken is None:
        return one_study and one.taken == other.taken
    is_close = one.day == other.day or (one_study and abs(one.taken - other.taken) <= _ONE_SITTING)
    return is_close and one.study_date == other.study_date


def _have_one_id(one: Acquisition, other: Acquisition) -> bool:
    return bool(one.patient_id) and (one.patient_id, one.issuer) == (other.patient_id, other.issuer)


def _conflicting_traits(scans: Sequence[Acquisition]) -> list[Callable[[Acquisition], object]]:
    return [trait for trait in _TRAITS if len(set(map(trait, scans)) - {None}) > 1]
