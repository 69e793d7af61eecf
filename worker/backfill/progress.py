"""The text of `backfill status`. It names days and lines of the list, never a patient's ID."""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from worker.backfill.planning import STUDY_OF
from worker.backfill.throttling import reason_to_wait
from worker.core.enums import StepKind, StepState
from worker.db.tables import Backfill, BackfillStep
from worker.settings.model import Settings
from worker.storage.spool import Spool

_MAX_LISTED = 20
_CAPTIONS = {
    StepKind.DAY: "days searched",
    StepKind.PATIENT: "patients searched",
    StepKind.STUDY: "studies done",
}


def describe_backfills(session: Session, settings: Settings) -> Iterator[str]:
    """Yield lines that give each back-fill's state, progress, reason for waiting and errors."""
    for backfill in session.scalars(select(Backfill).order_by(Backfill.id)).all():
        own = BackfillStep.backfill_id == backfill.id
        columns = BackfillStep.kind, BackfillStep.state
        rows = session.execute(select(*columns, func.count()).where(own).group_by(*columns))
        counts = Counter({(kind, state): count for kind, state, count in rows})
        totals = {k: sum(n for (kind, _), n in counts.items() if kind == k) for k in _CAPTIONS}
        parts = [
            f"{counts[k, StepState.DONE]} of {n} {_CAPTIONS[k]}" for k, n in totals.items() if n
        ]
        states = {state for _, state in counts}
        precedence = (StepState.PENDING, StepState.STOPPED, StepState.FAILED, StepState.DONE)
        state = next(each for each in precedence if each in states)
        yield f"Back-fill {backfill.id} from {backfill.pacs}: {state}. {', '.join(parts)}."
        if state == StepState.PENDING:
            if backfill.pacs not in (each.name for each in settings.dicom_destinations):
                yield "  It waits until that destination is added to the settings again."
            elif why := reason_to_wait(session, settings, Spool(settings.data_dir)):
                yield f"  It waits while {why}."
        errors = select(BackfillStep.error).where(own, BackfillStep.error.is_not(None)).distinct()
        for error in session.scalars(errors.limit(_MAX_LISTED)).all():
            yield f"  At {_list_labels(session, own & (BackfillStep.error == error))}: {error}"
        if listed := _list_labels(session, own & _found_no_oct(backfill.id)):
            yield f"  No OCT study was found for {listed} of the list."


def _found_no_oct(backfill_id: int) -> ColumnElement[bool]:
    """Return an SQL condition for the patient searches that found no study with OCT. A PACS may
    list a patient's other studies too, so a study without OCT objects does not count.
    """
    study = aliased(BackfillStep)
    may_have_oct = select(study.label).where(
        study.backfill_id == backfill_id,
        study.kind == StepKind.STUDY,
        study.found.is_distinct_from(0),
    )
    is_searched = (BackfillStep.kind == StepKind.PATIENT) & (BackfillStep.state == StepState.DONE)
    return is_searched & (STUDY_OF + BackfillStep.label).not_in(may_have_oct)


def _list_labels(session: Session, which: ColumnElement[bool]) -> str:
    """Join the labels of the matching steps, cutting a long list short with "and N more"."""
    labels = select(BackfillStep.label).where(which).order_by(BackfillStep.id)
    more = session.scalars(select(func.count()).where(which)).one() - _MAX_LISTED
    first = ", ".join(session.scalars(labels.limit(_MAX_LISTED)))
    return f"{first} and {more} more" if more > 0 else first
