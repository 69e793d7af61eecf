"""Which of one patient's scans may be compared. Reports, charts and audit queries all use this.

Thickness is compared between scans of one device and protocol, as one segmenter measures them.
New fluid is judged across devices and segmenters, since any of them shows it.
"""

import math
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import TypeVar

from ai.core.eye_match import EyeMatch
from dicom_io.reading.acquisition import Acquisition

T = TypeVar("T")

# One protocol varies: a device scales by each eye's focus, and tilts the raster to each eye's disc.
_SIZE_TOLERANCE, _ANGLE_TOLERANCE_DEG = 0.12, 30
_DIAMETER_TOLERANCE = 0.06  # of a ring; the RNFL thins as the circle grows
_MAX_GAP = timedelta(hours=2)  # between scans of one visit that spans midnight


def have_same_setup(one: Acquisition, other: Acquisition) -> bool:
    """Whether two scans come from one device, with one protocol or one circle's diameter."""
    a, b = one.protocol, other.protocol
    if a.is_ring or b.is_ring:
        is_same_size = math.isclose(a.width_mm, b.width_mm, rel_tol=_DIAMETER_TOLERANCE)
        return one.device == other.device and a.is_ring == b.is_ring and is_same_size
    return (
        one.device == other.device
        and a.columns == b.columns
        and abs(a.bscans - b.bscans) <= 1  # a Spectralis "61-line" scan can have 60
        and math.isclose(a.width_mm, b.width_mm, rel_tol=_SIZE_TOLERANCE)
        and math.isclose(a.height_mm, b.height_mm, rel_tol=_SIZE_TOLERANCE)
        and abs((a.angle_deg - b.angle_deg + 90) % 180 - 90) <= _ANGLE_TOLERANCE_DEG
    )


def are_of_one_visit(one: Acquisition, other: Acquisition) -> bool:
    """Whether two scans are of one visit. A visit is a day, since some devices make a study for
    each eye. Scans without an acquisition time are of one visit if they share a study.
    """
    same_study = one.source.study_uid == other.source.study_uid
    if one.taken is None or other.taken is None:
        return same_study and one.taken == other.taken
    is_close = one.day == other.day or (same_study and abs(one.taken - other.taken) <= _MAX_GAP)
    return is_close and one.study_date == other.study_date


def matched_with(scan: T, matches: Mapping[frozenset[T], EyeMatch]) -> set[T]:
    """Return a scan and all whose vessels match it, directly or through other scans."""
    links, found = [pair for pair, verdict in matches.items() if verdict == EyeMatch.SAME], {scan}
    while added := {each for pair in links if pair & found for each in pair} - found:
        found |= added
    return found


def of_same_eye(scan: T, others: Collection[T], matches: Mapping[frozenset[T], EyeMatch]) -> set[T]:
    """Return those of `others` that count as the same eye as `scan`.

    All do, until the vessels of two among them differ. Then only those whose vessels match do,
    since a faint pattern could be either eye's.
    """
    among = {scan, *others}
    is_disputed = any(
        verdict == EyeMatch.DIFFERENT
        and pair <= among
        and not pair <= matched_with(next(iter(pair)), matches)
        for pair, verdict in matches.items()
    )
    return set(others) & (matched_with(scan, matches) if is_disputed else among)
