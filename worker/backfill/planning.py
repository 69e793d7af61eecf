"""Turn a range of days or a list of patients into steps. The service works them off."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

from sqlalchemy import insert, select, update
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from ai.core.tables import read_rows
from worker.core.enums import StepKind, StepState
from worker.db.engine import now
from worker.db.tables import Backfill, BackfillStep
from worker.trail.actions import Action
from worker.trail.writing import record_event

MOST_PATIENTS, _MOST_LIST_BYTES = 100_000, 1 << 25
FIRST_DAY = date(1990, 1, 1)  # before there was OCT
STUDY_OF = "a study of "  # and then the label of the search that found it
_LONGEST_ID = 64


def read_patients(table: Path) -> dict[str, str]:
    """Each ID, with its place in the list."""
    if table.stat().st_size > _MOST_LIST_BYTES:
        raise UserError(f"{table} is larger than the limit of {_MOST_LIST_BYTES >> 20} MB.")
    patients: dict[str, str] = {}
    for where, row in read_rows(table, ("patient_id",)):
        patient = row["patient_id"]
        if not (0 < len(patient) <= _LONGEST_ID and patient.isprintable()):
            raise UserError(f"{where} needs a patient ID, of at most {_LONGEST_ID} characters.")
        if set(patient) & set("*?\\"):
            raise UserError(f"{where} has *, ? or \\ in its ID, which would match other patients.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", patient):
            raise UserError(f"{where} has an ID that a spreadsheet has rounded: save it as text.")
        patients.setdefault(patient, where.partition(" of ")[0].lower())
    if not 0 < len(patients) <= MOST_PATIENTS:
        raise UserError(f"{table} must list 1 to {MOST_PATIENTS} patients.")
    return patients


def plan(session: Session, backfill: Backfill, patients: dict[str, str] | None) -> int:
    """Return the number of searches."""
    backfill.created_at = now(session)
    session.add(backfill)
    session.flush()
    kind, labels = (
        (StepKind.PATIENT, patients) if patients else (StepKind.DAY, dict(_days(backfill)))
    )
    shared = {"backfill_id": backfill.id, "kind": kind, "next_try_at": backfill.created_at}
    rows = [shared | {"key": key, "label": label} for key, label in labels.items()]
    session.execute(insert(BackfillStep), rows)
    record_event(
        session, Action.BACKFILL, number=backfill.id, pacs=backfill.pacs, searches=len(rows)
    )
    return len(rows)


def stop(session: Session, number: int) -> int:
    return _move(session, number, [StepState.PENDING, StepState.FAILED], StepState.STOPPED)


def resume(session: Session, number: int) -> int:
    undone = [StepState.PENDING, StepState.STOPPED, StepState.FAILED]
    return _move(session, number, undone, StepState.PENDING)


def _move(session: Session, number: int, states: list[StepState], to: StepState) -> int:
    if not session.scalar(select(Backfill.id).filter_by(id=number).with_for_update()):
        raise UserError(f"There is no back-fill {number}: see `octopacs backfill status`.")
    steps = update(BackfillStep).filter_by(backfill_id=number).where(BackfillStep.state.in_(states))
    moved = steps.values(state=to, tries=0, next_try_at=now(session))
    record_event(session, Action.BACKFILL, number=number, now=to)
    return len(session.scalars(moved.returning(BackfillStep.id)).all())


def _days(backfill: Backfill) -> Iterator[tuple[str, str]]:
    assert backfill.since
    assert backfill.until
    for count in range((backfill.until - backfill.since).days + 1):
        day = str(backfill.since + timedelta(days=count))
        yield day, day
