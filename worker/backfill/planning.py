"""Plan, stop and resume back-fills. Each is stored as steps, which the listener role runs."""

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

_MAX_PATIENTS, _MAX_LIST_BYTES = 100_000, 1 << 25
FIRST_DAY = date(1990, 1, 1)  # the earliest day that may be searched: OCT did not exist yet
STUDY_OF = "a study of "  # prefixed to a search's label, to label each study that it found
_MAX_ID_LENGTH = 64


def read_patients(table: Path) -> dict[str, str]:
    """Read a CSV file of patient IDs, and map each to its place in the file, such as "line 5".
    Messages name that place instead of the ID.
    """
    if table.stat().st_size > _MAX_LIST_BYTES:
        raise UserError(f"{table} is larger than the limit of {_MAX_LIST_BYTES >> 20} MB.")
    patients: dict[str, str] = {}
    for where, row in read_rows(table, ("patient_id",)):
        patient = row["patient_id"]
        if not (0 < len(patient) <= _MAX_ID_LENGTH and patient.isprintable()):
            raise UserError(f"{where} needs a patient ID, of at most {_MAX_ID_LENGTH} characters.")
        if set(patient) & set("*?\\"):
            raise UserError(f"{where} has *, ? or \\ in its ID, which would match other patients.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", patient):
            raise UserError(f"{where} has an ID that a spreadsheet has rounded: save it as text.")
        patients.setdefault(patient, where.partition(" of ")[0].lower())
    if not 0 < len(patients) <= _MAX_PATIENTS:
        raise UserError(f"{table} must list 1 to {_MAX_PATIENTS} patients.")
    return patients


def plan(session: Session, backfill: Backfill, patients: dict[str, str] | None) -> int:
    """Save a back-fill with a search step for each patient, or else for each day in its range.
    Return the number of searches.
    """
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
    """Stop a back-fill's pending and failed steps, and return how many there were."""
    return _set_state(session, number, [StepState.PENDING, StepState.FAILED], StepState.STOPPED)


def resume(session: Session, number: int) -> int:
    """Make every unfinished step of a back-fill due now, and return how many there were."""
    unfinished = [StepState.PENDING, StepState.STOPPED, StepState.FAILED]
    return _set_state(session, number, unfinished, StepState.PENDING)


def _set_state(session: Session, number: int, states: list[StepState], to: StepState) -> int:
    if not session.scalar(select(Backfill.id).filter_by(id=number).with_for_update()):
        raise UserError(f"There is no back-fill {number}: see `octopacs backfill status`.")
    steps = update(BackfillStep).filter_by(backfill_id=number).where(BackfillStep.state.in_(states))
    moved = steps.values(state=to, tries=0, next_try_at=now(session))
    record_event(session, Action.BACKFILL, number=number, now=to)
    return len(session.scalars(moved.returning(BackfillStep.id)).all())


def _days(backfill: Backfill) -> Iterator[tuple[str, str]]:
    """Yield the step key and label of each day in the range. Both are its ISO date."""
    assert backfill.since
    assert backfill.until
    for count in range((backfill.until - backfill.since).days + 1):
        day = str(backfill.since + timedelta(days=count))
        yield day, day
