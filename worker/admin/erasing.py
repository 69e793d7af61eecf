"""Erase a patient's data. Each scan keeps its number and times, which the audit trail needs."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, delete, func, select, tuple_, update
from sqlalchemy.orm import Session

from ai.core.codes import ReasonCode
from ai.core.errors import UserError
from ai.core.findings import MsOutcome
from worker.admin.refilings import Snapshot
from worker.core.enums import IN_FLIGHT, UNFINISHED, DeliveryState, ScanState, StepKind, StepState
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import (
    BackfillStep,
    Comparison,
    Correction,
    Delivery,
    DeliveryResponse,
    Draft,
    Measurement,
    Neuritis,
    PatientRecord,
    Remeasurement,
    Scan,
    SignedReview,
    VesselMatch,
    WithdrawalReason,
)
from worker.delivery.outbox import cancel
from worker.patients.filing import PatientKey
from worker.patients.lookup import PatientQuery, describe_record
from worker.patients.recalls import stop_recalls
from worker.results.refiling import settle_erasure
from worker.storage.integrity import forget_files
from worker.storage.reconciliation import lock_scan_files, reconcile_files, sweep_files
from worker.storage.records import files_of
from worker.storage.spool import SCANS, Mark, Spool
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass(frozen=True)
class ErasurePreview:
    patient: str
    scans: int
    only_here: int  # scans of which no PACS is known to hold a copy


@dataclass(frozen=True)
class ErasureSummary:
    scans: list[int]
    files_wait: bool  # a listener is running, and only it may delete the source files


def preview(database: Database, patient: PatientQuery) -> ErasurePreview:
    """Count the scans that `erase` would delete, without changing anything."""
    with database.begin() as session:
        in_pacs = Scan.from_archive | Delivery.of_source(Scan.id, DeliveryState.DELIVERED)
        counts = select(func.count(Scan.id), func.count().filter(~in_pacs))
        record = patient.find(session)
        found = session.execute(counts.where(_of_record(record))).one()
        return ErasurePreview(describe_record(session, record), *found)


def erase(database: Database, spool: Spool, patient: PatientQuery) -> ErasureSummary:
    """Delete a patient's files, results and identifiers. Refused while any scan is in progress."""
    with spool.try_deletion_lock() as allowed, lock_scan_files(database, spool) as session:
        if not allowed:
            raise UserError("Cannot erase during a backup, `verify` or retention: try again later.")
        acquire_lock(session, LockKind.PATIENT)
        record = patient.find(session)
        query = select(Scan).where(_of_record(record)).order_by(Scan.id)
        scans = session.scalars(query.with_for_update()).all()
        _check_idle(scans)
        marks = [Mark(path, scan.id) for scan in scans for path in files_of(session, [scan.id])]
        forget_files(session, [each.path for each in marks])
        for mark in marks:
            spool.mark(mark)
        stated = {(scan.patient_id, scan.patient_id_issuer) for scan in scans}
        _erase_backfill_keys(session, scans)
        _erase_corrections(session, record, scans)
        for scan in scans:
            _erase_scan(session, scan)
        _erase_records(session, record, stated)
        record_event(session, Action.ERASURE, numbers := [scan.id for scan in scans])
    settle_erasure(database, spool, numbers[0], stated)
    reconcile_files(
        database, spool, [each for each in marks if not each.path.startswith(SCANS)], ours=True
    )
    if not (is_listening := spool.has_listener()):
        spool.become_listener()
        sweep_files(database, spool)
    return ErasureSummary(numbers, files_wait=is_listening)


def _of_record(record: int) -> ColumnElement[bool]:
    """SQL condition: a record's scans, and the copies of them that a device has since corrected."""
    own = select(Scan.id).filter_by(record_id=record).correlate(None)
    return (Scan.record_id == record) | Scan.replaced_by.in_(own)


def _check_idle(scans: Sequence[Scan]) -> None:
    for scan in scans:
        if scan.state in UNFINISHED or any(e.state in IN_FLIGHT for e in scan.deliveries):
            raise UserError(
                f"Scan {scan.id} is still being worked on or delivered, so nothing is erased: "
                "wait, or `withdraw` it and `cancel` its deliveries."
            )


def _erase_records(session: Session, record: int, stated: set[PatientKey]) -> None:
    """Blank the patient's record, and any other under their IDs that has no scan left."""
    own = session.get_one(PatientRecord, record)
    keys = tuple_(PatientRecord.patient_id, PatientRecord.issuer)
    in_use = select(Scan.id).where(
        Scan.record_id == PatientRecord.id, Scan.state != ScanState.ERASED
    )
    unused = keys.in_({*stated, (own.patient_id, own.issuer)}) & ~in_use.exists()
    for each in session.scalars(select(PatientRecord).where(unused)):
        session.execute(delete(Neuritis).filter_by(record_id=each.id))
        each.patient_id = each.issuer = ""


def _erase_corrections(session: Session, record: int, scans: Sequence[Scan]) -> None:
    """Blank each correction that holds the patient's identifiers, or a reason that may."""
    numbers = {scan.id for scan in scans}
    for each in session.scalars(select(Correction).where(Correction.before.is_not(None))):
        filings = Snapshot.model_validate(each.before).scans
        if numbers & filings.keys() or any(e.record_id == record for e in filings.values()):
            each.before, each.reason = None, "Erased."
            each.undo_reason = each.undo_reason and "Erased."


def _erase_backfill_keys(session: Session, scans: Sequence[Scan]) -> None:
    """Remove the patient's ID and study UIDs from the steps of back-fills."""
    studies = BackfillStep.key.in_({scan.study_instance_uid for scan in scans})
    searches = (BackfillStep.kind == StepKind.PATIENT) & BackfillStep.key.in_(
        {scan.patient_id for scan in scans}
    )
    steps = select(BackfillStep).where(searches | ((BackfillStep.kind == StepKind.STUDY) & studies))
    for step in session.scalars(steps):
        step.key, step.state, step.error = f"erased {step.id}", StepState.DONE, None


def _erase_scan(session: Session, scan: Scan) -> None:
    """Blank a scan's rows. They are not deleted, because SQLite would reuse their numbers."""
    results = [each.id for each in scan.results]
    session.execute(delete(Comparison).where(Comparison.of(results)))
    session.execute(delete(Measurement).where(Measurement.result_id.in_(results)))
    session.execute(delete(Remeasurement).where(Remeasurement.result_id.in_(results)))
    session.execute(delete(VesselMatch).where(VesselMatch.of([scan.id])))
    session.execute(update(WithdrawalReason).filter_by(scan_id=scan.id).values(text="Erased."))
    for table in (SignedReview, Draft):
        session.execute(delete(table).filter_by(scan_id=scan.id))
    stop_recalls(session, [scan.id])
    for result in scan.results:
        result.superseded, result.findings, result.files = True, {"outcome": result.outcome}, {}
        result.quality_passed, result.ms_outcome = False, MsOutcome.NOT_ASSESSABLE
        result.eye = result.geometry = result.input_sha256 = result.settings = None
        result.particulars, result.pattern, result.reissuing = None, None, False
        result.automatic = result.review_id = result.review_rank = None
    cancel(session, Delivery.scan_id == scan.id)
    for sent in scan.deliveries:
        sent.path, sent.sop_instance_uid = f"erased {sent.id}", ""
        sent.identity, sent.error = {}, None
        # A PACS's error text may contain patient data.
        errors = update(DeliveryResponse).where(DeliveryResponse.error.is_not(None))
        session.execute(errors.filter_by(delivery_id=sent.id).values(error="Erased."))
    scan.state, scan.reason = ScanState.ERASED, "The patient was erased."
    scan.reason_code = ReasonCode.ERASED
    scan.deleted_at = now(session)
    scan.sop_instance_uid = scan.study_instance_uid = f"erased {scan.id}"
    scan.patient_id = scan.patient_id_issuer = scan.patient_name = scan.accession_number = ""
    scan.path = scan.sha256 = scan.study_date = scan.sex = ""
    scan.birth_date = scan.pixel_fingerprint = scan.doubt = scan.corrected_eye = None
    scan.name_key = scan.study_day = scan.fingerprint = scan.acquisition = None
    scan.ideographic_key = scan.phonetic_key = scan.patient_id_key = scan.accession_key = None
