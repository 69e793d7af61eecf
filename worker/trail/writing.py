"""Add to the trail, in the same transaction as the deed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC

from pydantic import JsonValue
from sqlalchemy import event, func, select
from sqlalchemy.orm import Session, sessionmaker

from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Event, Subject
from worker.trail.actions import SERVICE, Action, Actor
from worker.trail.chain import Head, Run, digest, read_head, runs_of


@dataclass(frozen=True)
class _Note:
    actor: Actor
    action: Action
    runs: list[Run]
    detail: str


def acting_as(database: Database, actor: Actor) -> Database:
    """The same database, in which whatever is done is that actor's doing."""
    return sessionmaker(database.kw["bind"], expire_on_commit=False, info={Actor: actor})


def record_event(
    session: Session,
    action: Action,
    scans: Iterable[int] = (),
    *,
    by: Actor | None = None,
    **detail: JsonValue,
) -> None:
    """The detail can never be erased: no patient data, no UID, and nothing that a person typed."""
    given = {name: value for name, value in detail.items() if value is not None}
    actor = by or session.info.get(Actor, SERVICE)
    session.info.setdefault(_Note, []).append(
        _Note(actor, action, runs_of(scans), json.dumps(given))
    )


@event.listens_for(Session, "before_commit")
def _append(session: Session) -> None:
    """Every writer waits for the head, so it is taken last of all locks, and briefly."""
    if not (notes := session.info.pop(_Note, None)):
        return
    session.flush()
    if session.get_bind().dialect.name == "postgresql":  # or one frozen process would stop all
        session.execute(select(func.set_config("idle_in_transaction_session_timeout", "10s", True)))
    acquire_lock(session, LockKind.TRAIL)
    head, moment = read_head(session), now(session).astimezone(UTC)
    for each in notes:
        added = Event(
            id=head.number + 1,
            at=moment,
            actor=each.actor.name,
            via=each.actor.via,
            place=each.actor.place,
            action=each.action,
            detail=each.detail,
            subjects=[Subject(first_scan=first, last_scan=last) for first, last in each.runs],
        )
        added.hash = digest(head.hash, added, each.runs)
        head = Head(added.id, added.hash)
        session.add(added)
