"""A patient's history in the database: earlier results and episodes of optic neuritis."""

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
from worker.pipeline.history import History, MeasuredScan
from worker.trail.actions import Action
from worker.trail.writing import record_event

PICTURES = "pictures"  # the key in `Result.files` of the .npz file that reports are drawn from


@dataclass(frozen=True)
class StoredResult(MeasuredScan):
    """A scan that passed quality, with the ID of its row in `results`."""

    result_id: int


def load_history(session: Session, scan_id: int, root: Path) -> History[StoredResult]:
    """Load the history of a scan's patient: current results that passed quality, including this
    scan's once it has one, and onsets of optic neuritis. It is empty without a patient ID.
    """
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
            StoredResult(
                Acquisition.model_validate(source.acquisition),
                Findings.model_validate(result.findings),
                result.id,
                pictures=root / name if (name := (result.files or {}).get(PICTURES)) else None,
            )
            for result, source in session.execute(passed.order_by(Scan.id, Result.id))
            if source.acquisition  # database revision 0001 stored none, and had fewer checks
        ],
        [(eye, onset) for eye, onset in session.execute(onsets)],
    )


def resolve_issuer(session: Session, patient: str, issuer: str | None) -> str:
    """Return the Issuer of Patient ID under which the patient's scans are stored. Raise UserError
    if no scan matches, or if the ID has several issuers and none was given.
    """
    issuers = select(Scan.patient_id_issuer).filter_by(patient_id=patient).distinct()
    found = [each for each in session.scalars(issuers) if issuer in (None, each)]
    if not (patient and found):
        raise UserError("No scan has come for that patient: check the ID and the issuer.")
    if len(found) > 1:
        raise UserError("That patient ID has several issuers: name one with --issuer.")
    return found[0]


def set_neuritis(
    session: Session, patient: str, issuer: str | None, eye: Eye, onset: date, *, happened: bool
) -> None:
    """Record an episode of optic neuritis, or remove its record if `happened` is false."""
    identity = {
        "patient_id": patient,
        "patient_id_issuer": resolve_issuer(session, patient, issuer),
    }
    row = identity | {"eye": eye, "onset": onset}
    existed = session.scalar(delete(Neuritis).filter_by(**row).returning(Neuritis.id))
    if happened:
        session.add(Neuritis(**row, recorded_at=now(session)))
    elif not existed:
        raise UserError("No optic neuritis is on record for that eye and onset date.")
    scan_ids = session.scalars(select(Scan.id).filter_by(**identity))
    record_event(session, Action.NEURITIS, scan_ids, removed=not happened)
