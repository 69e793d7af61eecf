"""The `patients` and `corrections` queries: who has which scans, and who changed that."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date

from pydantic import Field
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from worker.audit.filters import IdFilters, Period
from worker.audit.records import Record, Time, join_notes
from worker.core.enums import CorrectionKind, IdentityDoubt, ScanState
from worker.db.engine import Database
from worker.db.paging import iter_pages, iter_rows
from worker.db.tables import Correction, PatientRecord, Scan, VesselMatch
from worker.patients.lookup import demographics_of, in_doubt, select_mismatches

_DOUBTS = {
    IdentityDoubt.SHARED_ID: "Scans with this ID differ in name, birth date or sex.",
    IdentityDoubt.UNPLACED: "These scans could be of more than one person who has this ID.",
}


class PatientFilters(IdFilters, frozen=True):
    in_doubt: bool = Field(False, description="Only records that raise the `identity` alarm.")


class CorrectionFilters(Period, IdFilters, frozen=True):
    """Filters by the day of a correction, and by the scans that it changed."""


class PatientRow(Record, frozen=True):
    """One patient record. `doubt` says why it waits for an administrator, if it does."""

    record: int
    patient_id: str
    issuer: str
    other_ids: list[str]
    name: str
    birth_date: date | None
    sex: str
    scans: list[int]
    doubt: str

    def scan_ids(self) -> list[int]:
        return self.scans


class CorrectionRow(Record, frozen=True):
    """One correction of a patient or an eye, and its undo if there was one."""

    correction: int
    kind: CorrectionKind
    made_at: Time
    made_by: str
    reason: str
    scans: list[int]
    undone_at: Time | None
    undone_by: str | None
    undo_reason: str | None

    def scan_ids(self) -> list[int]:
        return self.scans


def patients(database: Database, filters: PatientFilters) -> Iterator[PatientRow]:
    """List the patient records, each with its scans and any doubt about whose they are."""
    which = filters.named() + ([in_doubt()] if filters.in_doubt else [])
    chosen = select(Scan.record_id).where(Scan.state != ScanState.ERASED, *which)
    is_wanted: ColumnElement[bool] = PatientRecord.id.in_(chosen)
    if not (filters.is_narrow or filters.in_doubt):  # IN would list every match for each page
        is_wanted = chosen.where(Scan.record_id == PatientRecord.id).exists()
    for page in iter_pages(database, select(PatientRecord).where(is_wanted), PatientRecord.id):
        with database.begin() as session:
            rows = load_patients(session, page)
        yield from rows


def load_patients(session: Session, records: Sequence[PatientRecord]) -> list[PatientRow]:
    """Describe these records, except those that have no scan left."""
    stored = Scan.record_id.in_(each.id for each in records), Scan.state != ScanState.ERASED
    scans, mismatches = defaultdict(list), defaultdict(list)
    for scan in session.scalars(select(Scan).where(*stored).order_by(Scan.id)):
        scans[scan.record_id].append(scan)
    for each in session.scalars(select_mismatches().order_by(VesselMatch.id)):
        mismatches[each.other_id].append(each.scan_id)
    return [_row(each, scans[each.id], mismatches) for each in records if scans[each.id]]


def _row(record: PatientRecord, scans: list[Scan], mismatches: dict[int, list[int]]) -> PatientRow:
    who = demographics_of(record, scans)
    by_vessels = (
        f"The vessels of scan {scan.id} differ from those of scan {', '.join(map(str, others))}."
        for scan in scans
        if (others := sorted(mismatches.get(scan.id, ())))
    )
    return PatientRow(
        record=record.id,
        **who.model_dump(),
        other_ids=sorted({each.patient_id for each in scans} - {record.patient_id}),
        scans=[each.id for each in scans],
        doubt=join_notes(*(_DOUBTS[each.doubt] for each in scans if each.doubt), *by_vessels),
    )


def corrections(database: Database, filters: CorrectionFilters) -> Iterator[CorrectionRow]:
    """List the merges, splits, moves and changes of eye, with who made each and why."""
    wanted = None
    if conditions := filters.named():
        wanted = set(iter_rows(database, select(Scan.id).where(*conditions), Scan.id))
    query = select(Correction).where(*filters.during(Correction.made_at))
    for each in iter_rows(database, query, Correction.id):
        if wanted is None or wanted.intersection(each.scans):
            fields = (name for name in CorrectionRow.model_fields if name != "correction")
            yield CorrectionRow(correction=each.id, **{k: getattr(each, k) for k in fields})
