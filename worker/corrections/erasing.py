"""Erase a patient. Each scan leaves only a number, an arrival and a sender, for the trail."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import delete, null, select, update
from sqlalchemy.orm import Session

from ai.errors import UserError
from worker.backfill.planning import Step
from worker.db.engine import Database, Turn, now, wait_for
from worker.db.states import UNDER_WAY, UNFINISHED, DeliveryState, ScanState, StepState
from worker.db.tables import (
    Answer,
    BackfillStep,
    Comparison,
    Delivery,
    Measurement,
    Neuritis,
    Result,
    Scan,
)
from worker.history.stored import issuer_of
from worker.storage.settling import changing_scans, files_of, settle, sweep_files
from worker.storage.spool import SCANS, Mark, Spool
from worker.trail.actions import Action
from worker.trail.writing import note

_BLANKED = (
    "path", "sha256", "study_date", "accession_number", "patient_id", "patient_id_issuer",
    "patient_name",
)  # fmt: skip


@dataclass(frozen=True)
class Erasure:
    scans: Sequence[int]
    only_here: int  # of which no PACS is known to hold a copy
    files_wait: bool = False  # for the listener, which alone deletes a scan's file while it runs


def preview(database: Database, patient: str, issuer: str | None) -> Erasure:
    with database.begin() as session:
        theirs = select(Scan.id).filter_by(
            patient_id=patient, patient_id_issuer=issuer_of(session, patient, issuer)
        )
        is_safe = Scan.from_archive | Delivery.of_source(Scan.id, DeliveryState.DELIVERED)
        only_here = session.scalars(theirs.where(~is_safe, Scan.deleted_at.is_(None))).all()
        return Erasure(session.scalars(theirs.order_by(Scan.id)).all(), len(only_here))


def erase(database: Database, spool: Spool, patient: str, issuer: str | None) -> Erasure:
    with changing_scans(database, spool) as session:
        wait_for(session, Turn.PATIENT, patient)
        whose = {"patient_id": patient, "patient_id_issuer": issuer_of(session, patient, issuer)}
        theirs = select(Scan).filter_by(**whose).order_by(Scan.id)
        scans = session.scalars(theirs.with_for_update()).all()
        _check_at_rest(scans)
        marks = [
            # By its name alone: the same bytes may come again, as another scan.
            Mark(path) if path.startswith(SCANS) else Mark(path, scan.id)
            for scan in scans
            for path in files_of(session, [scan.id])
        ]
        for mark in marks:
            spool.mark(mark)
        session.execute(delete(Neuritis).filter_by(**whose))
        _forget_searches(session, patient, scans)
        _forget(session, [scan.id for scan in scans])
    settle(database, spool, [each for each in marks if each.scan_id], ours=True)
    if not (is_listening := spool.has_listener()):
        spool.become_listener()
        sweep_files(database, spool)
    return Erasure([scan.id for scan in scans], 0, files_wait=is_listening)


def _check_at_rest(scans: Sequence[Scan]) -> None:
    for scan in scans:
        if scan.state in UNFINISHED or any(e.state in UNDER_WAY for e in scan.deliveries):
            raise UserError(
                f"Scan {scan.id} is still being worked on or delivered, so nothing is erased: "
                "wait, or `withdraw` it and `cancel` its deliveries."
            )


def _forget_searches(session: Session, patient: str, scans: Sequence[Scan]) -> None:
    """Or a back-fill would bring the patient back."""
    studies = BackfillStep.key.in_({scan.study_instance_uid for scan in scans})
    searches = (BackfillStep.kind == Step.PATIENT) & (BackfillStep.key == patient)
    steps = select(BackfillStep).where(searches | ((BackfillStep.kind == Step.STUDY) & studies))
    for step in session.scalars(steps):
        step.key, step.state, step.error = f"erased {step.id}", StepState.DONE, None


def _forget(session: Session, scan_ids: list[int]) -> None:
    """A scan's row stays, or SQLite would give its number, and so its trail, to the next."""
    results = select(Result.id).where(Result.scan_id.in_(scan_ids))
    deliveries = select(Delivery.id).where(Delivery.scan_id.in_(scan_ids))
    for rows in (
        delete(Answer).where(Answer.delivery_id.in_(deliveries)),
        delete(Delivery).where(Delivery.scan_id.in_(scan_ids)),
        delete(Comparison).where(Comparison.of(results)),
        delete(Measurement).where(Measurement.result_id.in_(results)),
        delete(Result).where(Result.scan_id.in_(scan_ids)),
    ):
        session.execute(rows.execution_options(synchronize_session=False))
    for number in scan_ids:
        session.execute(
            update(Scan)
            .filter_by(id=number)
            .values(
                **dict.fromkeys(_BLANKED, ""),
                **dict.fromkeys(("sop_instance_uid", "study_instance_uid"), f"erased {number}"),
                **dict.fromkeys(("name_key", "study_day", "fingerprint", "acquisition"), null()),
                state=ScanState.WITHDRAWN,
                reason="The patient was erased.",
                deleted_at=now(session),
            )
        )
    note(session, Action.ERASURE, scan_ids)
