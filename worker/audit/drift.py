"""Rejection and positive rates, by device and month."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from enum import StrEnum
from typing import Any

import numpy as np
from pydantic import Field
from pydicom import uid
from sqlalchemy import extract, func, select

from ai.core.findings import MsOutcome
from worker.audit.filters import Filters
from worker.audit.records import Record
from worker.audit.values import is_wet
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.paging import spans
from worker.db.tables import Result, Scan

TOMOGRAM = str(uid.OphthalmicTomographyImageStorage)
_EARLIER_MONTHS, _SIGNIFICANT = 6, 0.01
# Each rate, and what it is a share of.
_RATES = {"rejected": "scans", "wet": "measured", "ms_present": "scored"}

_Group = tuple[str, str, str]  # sender, device and month; empty where it is not told apart


class By(StrEnum):
    BOTH = "both"
    DEVICE = "device"
    MONTH = "month"


class DriftFilters(Filters, frozen=True):
    by: By = Field(By.BOTH, description="A row for each device, each month, or both.")


class Rates(Record, frozen=True):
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


def drift(database: Database, filters: DriftFilters) -> Iterator[Rates]:
    """Rates of rejection, fluid and the MS pattern, and where they differ by more than chance."""
    counted = _count(database, filters)
    peers, since = counted, filters.studied_since
    if since and filters.by != By.DEVICE:  # the first months are held against those before them
        earlier = date.fromordinal(max(1, since.toordinal() - 31 * (_EARLIER_MONTHS + 1)))
        peers = _count(database, filters.model_copy(update={"studied_since": earlier}))
    for group, own in sorted(counted.items()):
        others = sum((peers[each] for each in _peers(group, peers, filters.by)), Counter[str]())
        rejected, wet, present = (
            round(100 * own[name] / own[of], 1) if own[of] else None for name, of in _RATES.items()
        )
        yield Rates(
            sender=group[0],
            device=group[1],
            month=group[2],
            scans=own["scans"],
            rejected_percent=rejected,
            measured=own["measured"],
            wet_percent=wet,
            scored=own["scored"],
            ms_present_percent=present,
            drift=", ".join(_departures(own, others)),
        )


def _count(database: Database, filters: DriftFilters) -> dict[_Group, Counter[str]]:
    """Of the tomograms that were taken for cubes. The month is the study's."""
    counts = {
        "scans": func.count(),
        "measured": func.count().filter(Result.quality_passed),
        "wet": func.count().filter(is_wet()),
        "scored": func.count().filter(Result.ms_outcome != MsOutcome.NOT_ASSESSABLE),
        "ms_present": func.count().filter(Result.ms_outcome == MsOutcome.PATTERN_PRESENT),
    }
    month = (extract(part, Scan.study_day) for part in ("year", "month"))
    groups = [Scan.sender_ae_title, Scan.manufacturer, Scan.model_name, *month]
    query = (
        select(*groups, *counts.values())
        .outerjoin(Result, (Result.scan_id == Scan.id) & Result.is_current)
        .where(Scan.state.in_([ScanState.ANALYZED, ScanState.FAILED]), *filters.on_scans())
        .where(Scan.sop_class_uid == TOMOGRAM, Scan.conflicts_with.is_(None))
        .group_by(*groups)
    )
    counted: dict[_Group, Counter[str]] = defaultdict(Counter)
    found: list[Any] = []
    for span in spans(database, Scan.id):
        with database.begin() as session:
            found += session.execute(query.where(span))
    for sender, maker, model, year, number, *values in found:
        sender, device = (
            ("", "") if filters.by == By.MONTH else (sender, f"{maker} {model}".strip())
        )
        named = f"{int(year)}-{int(number):02}" if year else "unknown"
        own = counted[sender, device, "" if filters.by == By.DEVICE else named]
        own.update(dict(zip(counts, values, strict=True)))
        own["rejected"] = own["scans"] - own["measured"]
    return counted


def _peers(group: _Group, groups: Iterable[_Group], by: By) -> list[_Group]:
    """What a row is held against: the other devices, or its own device's earlier months."""
    if by == By.DEVICE:
        return [each for each in groups if each != group]
    earlier = sorted(each for each in groups if each[:2] == group[:2] and each < group)
    return [] if group[2] == "unknown" else earlier[-_EARLIER_MONTHS:]


def _departures(own: Counter[str], others: Counter[str]) -> Iterator[str]:
    from scipy.stats import fisher_exact  # which takes a second to load

    for name, of in _RATES.items():
        table = np.array([[each[name], each[of] - each[name]] for each in (own, others)])
        if own[of] and others[of] and fisher_exact(table).pvalue < _SIGNIFICANT:
            usual = others[name] / others[of]
            way = "above" if own[name] / own[of] > usual else "below"
            yield f"{name} is {way} {usual:.1%}"
