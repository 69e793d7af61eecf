"""Append events to the audit trail, in the same transaction as the action that they record."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC

from pydantic import JsonValue
from sqlalchemy import event, func, select
from sqlalchemy.orm import Session, sessionmaker

from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Event, Subject, WithdrawalReason
from worker.trail.actions import SERVICE, Action, Actor
from worker.trail.chain import Head, Run, hash_event, read_head, runs_of


@dataclass(frozen=True)
class _PendingEvent:
    actor: Actor
    action: Action
    runs: list[Run]
    detail: str
    reason: WithdrawalReason | None = None


def acting_as(database: Database, actor: Actor) -> Database:
    """Return a session factory on the same database whose events are attributed to `actor`."""
    return sessionmaker(database.kw["bind"], expire_on_commit=False, info={Actor: actor})


def actor_of(session: Session) -> Actor:
    """Return who this session's events are attributed to."""
    actor: Actor = session.info.get(Actor, SERVICE)
    return actor


def record_event(
    session: Session,
    action: Action,
    scans: Iterable[int] = (),
    *,
    by: Actor | None = None,
    **detail: JsonValue,
) -> None:
    """Add an event to the audit trail when the session commits.

    `detail` can never be erased, so it must hold no patient data, UID or text that a person typed.
    """
    values = {name: value for name, value in detail.items() if value is not None}
    actor = by or actor_of(session)
    pending = _PendingEvent(actor, action, runs_of(scans), json.dumps(values))
    session.info.setdefault(_PendingEvent, []).append(pending)


def record_withdrawal(session: Session, scan_id: int, reason: str) -> None:
    """Add a withdrawal to the audit trail, and store its reason beside the event."""
    stored = WithdrawalReason(scan_id=scan_id, text=reason)
    pending = _PendingEvent(actor_of(session), Action.WITHDRAWAL, runs_of([scan_id]), "{}", stored)
    session.info.setdefault(_PendingEvent, []).append(pending)


@event.listens_for(Session, "before_commit")
def _append_pending(session: Session) -> None:
    """Write the session's events just before it commits. Every writer needs the trail's lock, so it
    is taken last of all locks and held briefly.
    """
    if not (pending := session.info.pop(_PendingEvent, None)):
        return
    session.flush()
    if session.get_bind().dialect.name == "postgresql":  # a frozen lock holder would block all
        session.execute(select(func.set_config("idle_in_transaction_session_timeout", "10s", True)))
    acquire_lock(session, LockKind.TRAIL)
    head, moment = read_head(session), now(session).astimezone(UTC)
    for each in pending:
        added = Event(
            id=head.number + 1,
            at=moment,
            actor=each.actor.name,
            via=each.actor.via,
            place=each.actor.place,
            action=each.action,
            detail=each.detail,
            reason=each.reason,
            subjects=[Subject(first_scan=first, last_scan=last) for first, last in each.runs],
        )
        added.hash = hash_event(head.hash, added, each.runs)
        head = Head(added.id, added.hash)
        session.add(added)
