"""Erase a patient. Each scan leaves its number, and when it came and went, for the trail."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from ai.core.codes import ReasonCode
from ai.core.errors import UserError
from ai.core.findings import MsOutcome
from worker.core.enums import UNDER_WAY, UNFINISHED, DeliveryState, ScanState, StepKind, StepState
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import (
    BackfillStep,
    Comparison,
    Delivery,
    DeliveryResponse,
    Measurement,
    Neuritis,
    Scan,
)
from worker.delivery.outbox import cancel
from worker.results.stored_history import issuer_of
from worker.storage.reconciliation import changing_scans, files_of, reconcile_files, sweep_files
from worker.storage.spool import SCANS, Mark, Spool
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass(frozen=True)
class ErasurePreview:
    scans: int
    only_here: int  # of which no PACS is known to hold a copy


@dataclass(frozen=True)
class Erased:
    scans: list[int]
    files_wait: bool  # for the listener, which alone deletes a scan's file while it runs


def preview(database: Database, patient: str, issuer: str | None) -> ErasurePreview:
    with database.begin() as session:
        is_safe = Scan.from_archive | Delivery.of_source(Scan.id, DeliveryState.DELIVERED)
        counts = select(func.count(Scan.id), func.count().filter(~is_safe))
        whose = (
            Scan.patient_id == patient,
            Scan.patient_id_issuer == issuer_of(session, patient, issuer),
        )
        return ErasurePreview(*session.execute(counts.where(*whose)).one())


def erase(database: Database, spool: Spool, patient: str, issuer: str | None) -> Erased:
    with spool.may_delete() as allowed, changing_scans(database, spool) as session:
        if not allowed:
            raise UserError("A backup, `verify` or retention is at the files: try again after it.")
        acquire_lock(session, LockKind.PATIENT, patient)
        whose = {"patient_id": patient, "patient_id_issuer": issuer_of(session, patient, issuer)}
        theirs = select(Scan).filter_by(**whose).order_by(Scan.id)
        scans = session.scalars(theirs.with_for_update()).all()
        _check_at_rest(scans)
        marks = [Mark(path, scan.id) for scan in scans for path in files_of(session, [scan.id])]
        for mark in marks:
            spool.mark(mark)
        session.execute(delete(Neuritis).filter_by(**whose))
        _forget_searches(session, patient, scans)
        for scan in scans:
            _forget(session, scan)
        record_event(session, Action.ERASURE, numbers := [scan.id for scan in scans])
    reconcile_files(
        database, spool, [each for each in marks if not each.path.startswith(SCANS)], ours=True
    )
    if not (is_listening := spool.has_listener()):
        spool.become_listener()
        sweep_files(database, spool)
    return Erased(numbers, files_wait=is_listening)


def _check_at_rest(scans: Sequence[Scan]) -> None:
    for scan in scans:
        if scan.state in UNFINISHED or any(e.state in UNDER_WAY for e in scan.deliveries):
            raise UserError(
                f"Scan {scan.id} is still being worked on or delivered, so nothing is erased: "
                "wait, or `withdraw` it and `cancel` its deliveries."
            )


def _forget_searches(session: Session, patient: str, scans: Sequence[Scan]) -> None:
    """A back-fill's steps hold IDs and UIDs too."""
    studies = BackfillStep.key.in_({scan.study_instance_uid for scan in scans})
    searches = (BackfillStep.kind == StepKind.PATIENT) & (BackfillStep.key == patient)
    steps = select(BackfillStep).where(searches | ((BackfillStep.kind == StepKind.STUDY) & studies))
    for step in session.scalars(steps):
        step.key, step.state, step.error = f"erased {step.id}", StepState.DONE, None


def _forget(session: Session, scan: Scan) -> None:
    """Rows that are known by their numbers stay, emptied: SQLite would give those out again."""
    results = [each.id for each in scan.results]
    session.execute(delete(Comparison).where(Comparison.of(results)))
    session.execute(delete(Measurement).where(Measurement.result_id.in_(results)))
    for result in scan.results:
        result.superseded, result.findings, result.files = True, {"outcome": result.outcome}, {}
        result.quality_passed, result.ms_outcome = False, MsOutcome.NOT_ASSESSABLE
        result.eye = result.geometry = result.input_sha256 = result.settings = None
        result.particulars = None
    cancel(session, Delivery.scan_id == scan.id)
    for sent in scan.deliveries:
        sent.path, sent.sop_instance_uid = f"erased {sent.id}", ""
        sent.identity, sent.error = {}, None
        # A PACS's own words may quote the patient.
        refusals = (
            update(DeliveryResponse)
            .filter_by(delivery_id=sent.id)
            .where(DeliveryResponse.error.is_not(None))
        )
        session.execute(refusals.values(error="Erased."))
    scan.state, scan.reason = ScanState.ERASED, "The patient was erased."
    scan.reason_code = ReasonCode.ERASED
    scan.deleted_at = now(session)
    scan.sop_instance_uid = scan.study_instance_uid = f"erased {scan.id}"
    scan.patient_id = scan.patient_id_issuer = scan.patient_name = scan.accession_number = ""
    scan.path = scan.sha256 = scan.study_date = ""
    scan.name_key = scan.study_day = scan.fingerprint = scan.acquisition = None
