"""The `drift` query: rejection and positive rates, by device and month."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from enum import StrEnum
from typing import Any

import numpy as np
from pydantic import Field
from sqlalchemy import extract, func, select
from sqlalchemy.orm import aliased

from ai.core.findings import MsOutcome, Outcome
from dicom_io.core.sop_classes import TOMOGRAM
from worker.audit.filters import Filters
from worker.audit.records import Record
from worker.audit.values import is_wet, is_wetness_known
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.paging import iter_id_ranges
from worker.db.tables import Result, Scan

_EARLIER_MONTHS, _P_THRESHOLD = 6, 0.01
# Each rate's numerator and denominator, as names of counts.
_RATES = {"rejected": "scans", "wet": "wet_or_dry", "ms_present": "scored"}

_Group = tuple[str, str, str]  # sender, device and month; a part that is not grouped by is empty


class GroupBy(StrEnum):
    BOTH = "both"
    DEVICE = "device"
    MONTH = "month"


class DriftFilters(Filters, frozen=True):
    by: GroupBy = Field(
        GroupBy.BOTH, description="Group the rates by device, by month, or by both."
    )


class DriftRow(Record, frozen=True):
    """The rates of one device, month or both. `drift` names those that differ significantly."""

    sender: str
    device: str
    month: str
    scans: int
    rejected_percent: float | None
    measured: int
    wet_percent: float | None
    scored: int
    ms_present_percent: float | None
    drift: str


def drift(database: Database, filters: DriftFilters) -> Iterator[DriftRow]:
    """Show the rates of rejection, fluid and the MS pattern, by device and month.

    A rate is marked if it differs (Fisher's test, p < 0.01) from the previous six months.

    When grouped by device alone, it is compared with the other devices instead.
    """
    counted = _count(database, filters)
    pool, since = counted, filters.studied_since
    if (
        since and filters.by != GroupBy.DEVICE
    ):  # count further back, to compare the first months too
        earlier = date.fromordinal(max(1, since.toordinal() - 31 * (_EARLIER_MONTHS + 1)))
        pool = _count(database, filters.model_copy(update={"studied_since": earlier}))
    for group, own in sorted(counted.items()):
        others = sum((pool[each] for each in _reference(group, pool, filters.by)), Counter[str]())
        rejected, wet, present = (
            round(100 * own[name] / own[of], 1) if own[of] else None for name, of in _RATES.items()
        )
        yield DriftRow(
            sender=group[0],
            device=group[1],
            month=group[2],
            scans=own["scans"],
            rejected_percent=rejected,
            measured=own["measured"],
            wet_percent=wet,
            scored=own["scored"],
            ms_present_percent=present,
            drift=", ".join(_significant_shifts(own, others)),
        )


def _count(database: Database, filters: DriftFilters) -> dict[_Group, Counter[str]]:
    """Count each group's analysed or failed tomograms, withdrawn or not, by their last result.

    The month is the Study Date's.
    """
    of_scan = aliased(Result)
    last = select(func.max(of_scan.id)).where(of_scan.scan_id == Scan.id).scalar_subquery()
    has_run = (Result.outcome != Outcome.SKIPPED) | (
        Result.id.is_(None) & (Scan.attempts_left == 0)
    )
    is_counted = Scan.state.in_([ScanState.ANALYZED, ScanState.FAILED]) | (
        (Scan.state == ScanState.WITHDRAWN) & has_run & Scan.replaced_by.is_(None)
    )
    counts = {
        "scans": func.count(),
        "measured": func.count().filter(Result.quality_passed),
        "wet_or_dry": func.count().filter(is_wetness_known()),
        "wet": func.count().filter(is_wet()),
        "scored": func.count().filter(Result.ms_outcome != MsOutcome.NOT_ASSESSABLE),
        "ms_present": func.count().filter(Result.ms_outcome == MsOutcome.PATTERN_PRESENT),
    }
    month = (extract(part, Scan.study_day) for part in ("year", "month"))
    groups = [Scan.sender_ae_title, Scan.manufacturer, Scan.model_name, *month]
    query = (
        select(*groups, *counts.values())
        .select_from(Scan)
        .outerjoin(Result, Result.id == last)
        .where(is_counted, *filters.on_scans())
        .where(Scan.sop_class_uid == TOMOGRAM, Scan.conflicts_with.is_(None))
        .group_by(*groups)
    )
    counted: dict[_Group, Counter[str]] = defaultdict(Counter)
    found: list[Any] = []
    for span in iter_id_ranges(database, Scan.id):
        with database.begin() as session:
            found += session.execute(query.where(span))
    for sender, maker, model, year, number, *values in found:
        sender, device = (
            ("", "") if filters.by == GroupBy.MONTH else (sender, f"{maker} {model}".strip())
        )
        year_month = f"{int(year)}-{int(number):02}" if year else "unknown"
        totals = counted[sender, device, "" if filters.by == GroupBy.DEVICE else year_month]
        totals.update(dict(zip(counts, values, strict=True)))
        totals["rejected"] = totals["scans"] - totals["measured"]
    return counted


def _reference(group: _Group, groups: Iterable[_Group], by: GroupBy) -> list[_Group]:
    """Return the groups to compare with: the other devices, or this device's earlier months."""
    if by == GroupBy.DEVICE:
        return [each for each in groups if each != group]
    earlier = sorted(each for each in groups if each[:2] == group[:2] and each < group)
    return [] if group[2] == "unknown" else earlier[-_EARLIER_MONTHS:]


def _significant_shifts(own: Counter[str], others: Counter[str]) -> Iterator[str]:
    """Describe each rate that differs from the reference by Fisher's exact test."""
    from scipy.stats import fisher_exact  # imported late: it takes a second to load

    for name, of in _RATES.items():
        table = np.array([[each[name], each[of] - each[name]] for each in (own, others)])
        if own[of] and others[of] and fisher_exact(table).pvalue < _P_THRESHOLD:
            usual = others[name] / others[of]
            way = "above" if own[name] / own[of] > usual else "below"
            yield f"{name} is {way} {usual:.1%}"
