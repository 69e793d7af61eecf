"""A patient's history, as the database holds it."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from ai.core.findings import Findings
from dicom_io.reading.acquisition import Acquisition
from worker.db.engine import now
from worker.db.tables import Neuritis, Result, Scan
from worker.pipeline.history import History, Measured
from worker.trail.actions import Action
from worker.trail.writing import record_event

PICTURES = "pictures"  # among a result's files


@dataclass(frozen=True)
class Stored(Measured):
    result_id: int


def history_of(session: Session, scan_id: int, root: Path) -> History[Stored]:
    """Of this scan's patient, with the scan itself once it has a result."""
    scan = session.get_one(Scan, scan_id)
    if not scan.patient_id:
        return History()
    patient = {"patient_id": scan.patient_id, "patient_id_issuer": scan.patient_id_issuer}
    passed = (
        select(Result, Scan)
        .where(Result.quality_passed, Result.is_current)
        .join(Scan)
        .filter_by(**patient)
    )
    onsets = select(Neuritis.eye, Neuritis.onset).filter_by(**patient)
    return History(
        [
            Stored(
                Acquisition.model_validate(each.acquisition),
                Findings.model_validate(result.findings),
                result.id,
                pictures=root / name if (name := (result.files or {}).get(PICTURES)) else None,
            )
            for result, each in session.execute(passed.order_by(Scan.id, Result.id))
            if each.acquisition  # one from revision 0001 has none, and passed fewer checks
        ],
        [(eye, onset) for eye, onset in session.execute(onsets)],
    )


def issuer_of(session: Session, patient: str, issuer: str | None) -> str:
    """Without an issuer, the patient's ID must have just one."""
    issuers = select(Scan.patient_id_issuer).filter_by(patient_id=patient).distinct()
    found = [each for each in session.scalars(issuers) if issuer in (None, each)]
    if not (patient and found):
        raise UserError("No scan has come for that patient: check the ID and the issuer.")
    if len(found) > 1:
        raise UserError("That ID has several issuers: name one with --issuer.")
    return found[0]


def set_neuritis(
    session: Session, patient: str, issuer: str | None, eye: Eye, onset: date, *, happened: bool
) -> None:
    whose = {"patient_id": patient, "patient_id_issuer": issuer_of(session, patient, issuer)}
    row = whose | {"eye": eye, "onset": onset}
    was_there = session.scalar(delete(Neuritis).filter_by(**row).returning(Neuritis.id))
    if happened:
        session.add(Neuritis(**row, recorded_at=now(session)))
    elif not was_there:
        raise UserError("No optic neuritis is on record for that eye and day.")
    theirs = session.scalars(select(Scan.id).filter_by(**whose))
    record_event(session, Action.NEURITIS, theirs, removed=not happened)
