"""The `research` query: a pseudonymised row per eye and visit, with the APOSTEL 2.0 items."""

import hmac
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from itertools import islice

from pydantic import Field
from sqlalchemy import Select, select
from sqlalchemy.orm import Session, joinedload, selectinload
from sqlalchemy.orm.attributes import set_committed_value

from ai.core.findings import Outcome
from dicom_io.core.sop_classes import TOMOGRAM
from worker.audit.filters import Filters, Text
from worker.audit.research_rows import EyeVisit, VisitInfo, identity_exclusion
from worker.audit.results import scanned_on, time_key
from worker.core.enums import UNFINISHED, ScanState
from worker.db.engine import Database
from worker.db.keys import site_key
from worker.db.paging import iter_pages
from worker.db.tables import Result, Scan

_PATIENTS_PER_PAGE = 25


class ResearchFilters(Filters, frozen=True):
    project: Text = Field("", description="Project name. Each name gives different pseudonyms.")


@dataclass(frozen=True)
class _Pseudonyms:
    """Derives pseudonyms by HMAC, from the site's key and the project's name."""

    key: bytes
    project: str

    def of(self, *identity: object) -> str:
        """Return a pseudonym. It starts with a letter, so no spreadsheet reads it as a number."""
        message = json.dumps([self.project.casefold(), *identity]).encode()
        return f"P{hmac.digest(self.key, message, 'sha256').hex()[:20]}"

    def of_patient(self, scan: Scan) -> str:
        """Return the patient's pseudonym. A scan without a patient ID gets one of its own."""
        record = scan.record
        if not record.patient_id:
            return self.of(scan.id)
        return self.of(record.issuer, record.patient_id, *filter(None, [record.ordinal]))


def research(database: Database, filters: ResearchFilters) -> Iterator[EyeVisit]:
    """Export a pseudonymised table: a row per eye and visit, with APOSTEL fields and exclusions."""
    names = _Pseudonyms(site_key(database, "research"), filters.project)
    subjects = _subjects(database, filters, names)
    while page := list(islice(subjects, _PATIENTS_PER_PAGE)):
        with database.begin() as session:
            results, wanted = _load_results(session, filters, [record for _, record in page])
        for subject, record in page:
            for result, context in _visits(sorted(results[record], key=time_key)):
                if result.scan_id in wanted:
                    acquisition = result.acquisition
                    device = names.of("device", acquisition.device) if acquisition else None
                    yield EyeVisit.of(result, subject, device, context)


def _load_results(
    session: Session, filters: Filters, records: list[int]
) -> tuple[dict[int, list[Result]], set[int]]:
    """Return each of these patients' latest results, and their scans that match the filters."""
    scans = _tomograms().where(Scan.record_id.in_(records)).order_by(Scan.id)
    loads = selectinload(Scan.results).selectinload(Result.comparisons)
    results = defaultdict(list)
    for result in filter(None, map(_latest_result, session.scalars(scans.options(loads)))):
        results[result.scan.record_id].append(result)
    chosen = scans.with_only_columns(Scan.id).where(*filters.on_scans())
    return results, set(session.scalars(chosen))


def _tomograms() -> Select[Scan]:
    """Select the tomograms that can appear in the table, as a measurement or an exclusion."""
    query = select(Scan).where(Scan.sop_class_uid == TOMOGRAM, Scan.conflicts_with.is_(None))
    query = query.where(Scan.replaced_by.is_(None))
    return query.where(Scan.state.not_in([ScanState.SKIPPED, ScanState.ERASED]))


def _latest_result(scan: Scan) -> Result | None:
    """Return a scan's latest result, even a withdrawn one, or a failed placeholder if it has none.

    Return None if the scan is neither a cube nor a ring, or is still waiting for a result.
    """
    last = scan.results[-1] if scan.results else None
    if scan.state in UNFINISHED and (last is None or last.superseded):
        return None
    if last is None or (last.superseded and scan.state != ScanState.WITHDRAWN):
        last = Result(
            scan_id=scan.id,
            findings={"outcome": "failed"},
            quality_passed=False,
            software_version="",
            superseded=scan.state == ScanState.WITHDRAWN,
        )
    set_committed_value(last, "scan", scan)
    return None if last.outcome == Outcome.SKIPPED else last


def _subjects(
    database: Database, filters: Filters, names: _Pseudonyms
) -> Iterator[tuple[str, int]]:
    """Yield each patient's pseudonym with their record, ordered by pseudonym.

    Any other order would help to identify them. A temporary SQLite database does the sorting, so
    that memory use stays constant.
    """
    chosen = _tomograms().where(*filters.on_scans()).options(joinedload(Scan.record))
    with closing(sqlite3.connect("", check_same_thread=False)) as sorter:
        sorter.execute(
            "CREATE TABLE subjects (name TEXT PRIMARY KEY, record INTEGER) WITHOUT ROWID"
        )
        for page in iter_pages(database, chosen, Scan.id):
            named = [(names.of_patient(scan), scan.record_id) for scan in page]
            sorter.executemany("INSERT OR IGNORE INTO subjects VALUES (?, ?)", named)
        yield from sorter.execute("SELECT name, record FROM subjects ORDER BY name")


def _visits(results: list[Result]) -> Iterator[tuple[Result, VisitInfo]]:
    """Pick a cube and a ring for each eye and visit, from one patient's results in time order.

    The latest that is current and passed the quality checks is preferred.
    """
    current = [each for each in results if each.is_current]
    visits: dict[tuple[date | str, str | None, bool], list[Result]] = defaultdict(list)
    for each in results:
        is_ring = bool(each.findings.get("ring"))
        visits[scanned_on(each) or each.scan.study_instance_uid, each.eye, is_ring].append(each)
    first_day = min(filter(None, map(scanned_on, current)), default=None)
    for scans in visits.values():
        best = max(reversed(scans), key=lambda each: (each.is_current, each.quality_passed))
        day = scanned_on(best)
        doubt = identity_exclusion(best.scan.doubt, best.findings.get("caution_codes", ()))
        excluded = "It was withdrawn." if best.superseded else doubt
        days = (day - first_day).days if day and first_day and best.is_current else None
        yield best, VisitInfo(day, days, len(scans) - 1, excluded)
