"""How far each back-fill has come, in words that hold no patient's ID."""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from worker.backfill.planning import Step
from worker.db.states import StepState
from worker.db.tables import Backfill, BackfillStep

_MOST_LISTED = 20
_PLURALS = {
    Step.DAY: "days searched",
    Step.PATIENT: "patients searched",
    Step.STUDY: "studies fetched",
}


def describe_all(session: Session) -> Iterator[str]:
    for backfill in session.scalars(select(Backfill).order_by(Backfill.id)).all():
        its = BackfillStep.backfill_id == backfill.id
        columns = BackfillStep.kind, BackfillStep.state
        rows = session.execute(select(*columns, func.count()).where(its).group_by(*columns))
        counts = Counter({(kind, state): count for kind, state, count in rows})
        totals = {k: sum(n for (kind, _), n in counts.items() if kind == k) for k in _PLURALS}
        parts = [
            f"{counts[k, StepState.DONE]} of {n} {_PLURALS[k]}" for k, n in totals.items() if n
        ]
        states = {state for _, state in counts}
        worst = (StepState.PENDING, StepState.STOPPED, StepState.FAILED, StepState.DONE)
        state = next(each for each in worst if each in states)
        yield f"Back-fill {backfill.id} from {backfill.pacs}: {state}. {', '.join(parts)}."
        errors = select(BackfillStep.error).where(its, BackfillStep.error.is_not(None)).distinct()
        for error in session.scalars(errors.limit(_MOST_LISTED)).all():
            yield f"  At {_listed(session, its & (BackfillStep.error == error))}: {error}"
        nothing = its & (BackfillStep.kind == Step.PATIENT) & (BackfillStep.found == 0)
        if listed := _listed(session, nothing):
            yield f"  No OCT study was found for {listed} of the list."


def _listed(session: Session, which: ColumnElement[bool]) -> str:
    labels = select(BackfillStep.label).where(which).order_by(BackfillStep.id)
    more = session.scalars(select(func.count()).where(which)).one() - _MOST_LISTED
    first = ", ".join(session.scalars(labels.limit(_MOST_LISTED)))
    return f"{first} and {more} more" if more > 0 else first
