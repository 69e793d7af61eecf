"""One row for each eye and visit, under pseudonyms, with what APOSTEL 2.0 asks a paper to state."""

import hmac
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import date

from pydantic import Field
from sqlalchemy import Select, select
from sqlalchemy.orm import selectinload
from sqlalchemy.orm.attributes import set_committed_value

from ai.core.findings import Outcome
from worker.audit.drift import TOMOGRAM
from worker.audit.filters import Filters, Text
from worker.audit.research_rows import EyeVisit, Standing
from worker.audit.results import acquisition_of, in_time, scanned_on
from worker.core.enums import UNFINISHED, ScanState
from worker.db.engine import Database
from worker.db.keys import site_key
from worker.db.paging import pages
from worker.db.tables import Result, Scan
from worker.pipeline.comparability import are_of_several_people

_SHARED = "The patient ID stands for several birth dates or sexes, so it may be several people's."


class ResearchFilters(Filters, frozen=True):
    project: Text = Field("", description="Each project's name gives pseudonyms of its own.")


@dataclass(frozen=True)
class _Pseudonyms:
    key: bytes
    project: str

    def of(self, *identity: object) -> str:
        """With a letter first, or a spreadsheet could take one for a number."""
        message = json.dumps([self.project.casefold(), *identity]).encode()
        return f"P{hmac.digest(self.key, message, 'sha256').hex()[:20]}"

    def of_patient(self, scan: Scan) -> str:
        known_by = (scan.patient_id_issuer, scan.patient_id) if scan.patient_id else (scan.id,)
        return self.of(*known_by)


def research(database: Database, filters: ResearchFilters) -> Iterator[EyeVisit]:
    """A pseudonymised table: one row for each eye and visit, with APOSTEL fields and exclusions."""
    names = _Pseudonyms(site_key(database, "research"), filters.project)
    for subject, scan_id in _subjects(database, filters, names):
        with database.begin() as session:
            theirs = _of_patient(session.get_one(Scan, scan_id))
            loads = selectinload(Scan.results).selectinload(Result.comparisons)
            results = list(
                filter(None, map(_latest_result, session.scalars(theirs.options(loads))))
            )
            chosen = theirs.with_only_columns(Scan.id).where(*filters.on_scans())
            wanted = set(session.scalars(chosen))
        for result, standing in _visits(sorted(results, key=in_time)):
            if result.scan_id in wanted:
                acquisition = acquisition_of(result)
                device = names.of("device", acquisition.device) if acquisition else None
                yield EyeVisit.of(result, subject, device, standing)


def _tomograms() -> Select[Scan]:
    query = select(Scan).where(Scan.sop_class_uid == TOMOGRAM, Scan.conflicts_with.is_(None))
    return query.where(Scan.state.not_in([ScanState.SKIPPED, ScanState.ERASED]))


def _of_patient(one: Scan) -> Select[Scan]:
    whose = {"patient_id": one.patient_id, "patient_id_issuer": one.patient_id_issuer}
    return _tomograms().filter_by(**whose if one.patient_id else {"id": one.id})


def _latest_result(scan: Scan) -> Result | None:
    """Even if it was withdrawn, or never got a result. None if it is no cube, or still waits."""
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
    """Each with one of its scans, by pseudonym: any other order would help to name them.

    They are sorted in a temporary database, so that memory stays flat.
    """
    chosen = _tomograms().where(*filters.on_scans())
    with closing(sqlite3.connect("", check_same_thread=False)) as sorter:
        sorter.execute("CREATE TABLE subjects (name TEXT PRIMARY KEY, scan INTEGER) WITHOUT ROWID")
        for page in pages(database, chosen, Scan.id):
            named = [(names.of_patient(scan), scan.id) for scan in page]
            sorter.executemany("INSERT OR IGNORE INTO subjects VALUES (?, ?)", named)
        yield from sorter.execute("SELECT name, scan FROM subjects ORDER BY name")


def _visits(results: list[Result]) -> Iterator[tuple[Result, Standing]]:
    """Of one patient, in time. An eye's latest scan that passed stands for its visit."""
    kept = [each for each in results if each.is_current]
    is_shared = are_of_several_people([*filter(None, map(acquisition_of, kept))])
    visits: dict[tuple[date | str, str | None], list[Result]] = defaultdict(list)
    for each in results:
        visits[scanned_on(each) or each.scan.study_instance_uid, each.eye].append(each)
    first_day = min(filter(None, map(scanned_on, kept)), default=None)
    for scans in visits.values():
        best = max(reversed(scans), key=lambda each: (each.is_current, each.quality_passed))
        day = scanned_on(best)
        excluded = "It was withdrawn." if best.superseded else _SHARED if is_shared else None
        days = (day - first_day).days if day and first_day and best.is_current else None
        yield best, Standing(days, len(scans) - 1, excluded)
