"""One try at a delivery, from taking it to recording the answer."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, case, select, update
from sqlalchemy.orm import Session

from dicom_io.network.errors import NoAnswerError, SendError
from worker.core.enums import DeliveryState
from worker.db.engine import now
from worker.db.tables import Delivery, DeliveryResponse
from worker.settings.peers import Destination
from worker.trail.actions import Action
from worker.trail.writing import record_event

LONGEST_WAIT = timedelta(minutes=5)


@dataclass(frozen=True)
class DeliveryAttempt:
    delivery: Delivery
    answer_id: int


def due(session: Session, to: Destination, state: DeliveryState, most: int) -> Select[Delivery]:
    return (
        select(Delivery)
        .filter_by(destination=to.name, state=state)
        .where(Delivery.next_try_at <= now(session))
        .order_by(Delivery.priority, Delivery.next_try_at, Delivery.id)
        .limit(most)
        .with_for_update(skip_locked=True)
    )


def begin(session: Session, delivery: Delivery, lease: timedelta) -> DeliveryAttempt:
    """The next try is booked now, in case we die while sending."""
    answer = DeliveryResponse(delivery_id=delivery.id, asked_at=now(session))
    delivery.tries, delivery.next_try_at = delivery.tries + 1, answer.asked_at + lease
    session.add(answer)
    session.flush()
    return DeliveryAttempt(delivery, answer.id)


def stored(session: Session, made: DeliveryAttempt, status: int, to: Destination) -> None:
    moment = _answered(session, made, status, None)
    row = update(Delivery).filter_by(id=made.delivery.id)
    if to.commits:  # or one that was canceled meanwhile could come to be sent again
        row = row.filter_by(state=DeliveryState.PENDING)
    state = DeliveryState.UNCONFIRMED if to.commits else DeliveryState.DELIVERED
    session.execute(
        row.values(state=state, status=status, error=None, delivered_at=moment, next_try_at=moment)
    )


def not_stored(session: Session, made: DeliveryAttempt, error: SendError, to: Destination) -> None:
    moment, row = _answered(session, made, error.status, str(error)), made.delivery
    if not isinstance(error, NoAnswerError):
        counted = update(Delivery).filter_by(id=row.id)
        session.execute(counted.values(turned_away=Delivery.turned_away + 1))
    session.execute(
        update(Delivery)
        .filter_by(id=row.id, tries=row.tries, state=DeliveryState.PENDING)
        .values(
            state=unless_too_late(DeliveryState.PENDING, moment, to),
            next_try_at=moment + back_off(row.tries),
            status=error.status,
            error=str(error),
        )
    )


def hold_up_all(session: Session, error: SendError, to: Destination) -> None:
    """A PACS that cannot be reached is tried with one object, and the rest share its fate."""
    moment = now(session)
    waiting = update(Delivery).filter_by(destination=to.name, state=DeliveryState.PENDING)
    changing = waiting.where(Delivery.error.is_(None) | _is_too_late(moment, to))
    state = unless_too_late(DeliveryState.PENDING, moment, to)
    session.execute(changing.values(state=state, error=str(error)))


def back_off(tries: int) -> timedelta:
    return min(timedelta(seconds=1 << min(tries, 16)), LONGEST_WAIT)


def unless_too_late(state: DeliveryState, moment: datetime, to: Destination) -> ColumnElement[str]:
    return case((_is_too_late(moment, to), DeliveryState.FAILED), else_=state)


def _is_too_late(moment: datetime, to: Destination) -> ColumnElement[bool]:
    return Delivery.queued_at < moment - timedelta(days=to.retry_days)


def _answered(
    session: Session, made: DeliveryAttempt, status: int | None, error: str | None
) -> datetime:
    moment = now(session)
    answer = update(DeliveryResponse).filter_by(id=made.answer_id)
    session.execute(answer.values(answered_at=moment, status=status, error=error))
    row = made.delivery
    record_event(
        session,
        Action.DELIVERY,
        [row.scan_id],
        to=row.destination,
        kind=row.kind,
        stored=error is None,
        status=status,
    )
    return moment
