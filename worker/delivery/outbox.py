"""What is owed to each destination. A retry sends the same bytes, so sending twice is harmless."""

from dataclasses import asdict, dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from worker.db.engine import now
from worker.db.states import DeliveryState
from worker.db.tables import Delivery
from worker.settings import Destination

_LONGEST_WAIT_S = 300


@dataclass(frozen=True)
class Parcel:
    kind: str
    sop_instance_uid: str
    path: str


def owe(
    session: Session,
    scan_id: int,
    result_id: int | None,
    parcels: list[Parcel],
    to: list[Destination],
) -> None:
    moment = now(session)
    session.add_all(
        Delivery(
            **asdict(parcel),
            scan_id=scan_id,
            result_id=result_id,
            destination=destination.name,
            queued_at=moment,
            next_try_at=moment,
        )
        for destination in to
        for parcel in parcels
        if destination.takes(parcel.kind)
    )


def cancel(session: Session, which: ColumnElement[bool]) -> None:
    undelivered = update(Delivery).where(which, Delivery.state != DeliveryState.DELIVERED)
    session.execute(undelivered.values(state=DeliveryState.CANCELED))


def take_next(session: Session, destination: str) -> Delivery | None:
    """The longest overdue. Its next try is booked now, in case we die while sending."""
    moment = now(session)
    delivery = session.scalar(
        select(Delivery)
        .filter_by(destination=destination, state=DeliveryState.PENDING)
        .where(Delivery.next_try_at <= moment)
        .order_by(Delivery.next_try_at, Delivery.id)
        .limit(1)
        .with_for_update(skip_locked=True)
    )
    if delivery:
        delivery.tries += 1
        delivery.next_try_at = moment + timedelta(seconds=_LONGEST_WAIT_S)
    return delivery


def mark_delivered(session: Session, delivery: Delivery, status: int) -> None:
    stored = {"status": status, "error": None, "delivered_at": now(session)}
    row = update(Delivery).filter_by(id=delivery.id)
    session.execute(row.values(state=DeliveryState.DELIVERED, **stored))


def mark_not_delivered(
    session: Session, delivery: Delivery, error: str, status: int | None, patience: timedelta
) -> None:
    moment = now(session)
    too_late = moment - delivery.queued_at > patience
    wait = timedelta(seconds=min(1 << min(delivery.tries, 16), _LONGEST_WAIT_S))
    session.execute(
        update(Delivery)
        .filter_by(id=delivery.id, tries=delivery.tries, state=DeliveryState.PENDING)
        .values(
            state=DeliveryState.FAILED if too_late else DeliveryState.PENDING,
            next_try_at=moment + wait,
            status=status,
            error=error,
        )
    )


def retry_undelivered(session: Session) -> int:
    moment = now(session)
    again = (
        update(Delivery)
        .where(Delivery.state.in_([DeliveryState.PENDING, DeliveryState.FAILED]))
        .values(state=DeliveryState.PENDING, queued_at=moment, next_try_at=moment)
    )
    return len(session.scalars(again.returning(Delivery.id)).all())
