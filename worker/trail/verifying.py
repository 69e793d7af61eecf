"""Verify the audit trail: find events that were altered or removed."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from worker.db.engine import Database
from worker.db.paging import iter_rows
from worker.db.tables import Event
from worker.trail.chain import Head, hash_event

_MAX_FAULTS = 100


@dataclass
class TrailCheck:
    """The result of `verify`: the last event that was read, and a sentence for each fault."""

    head: Head = field(default_factory=Head)
    faults: list[str] = field(default_factory=list)


def verify(database: Database, saved: Collection[Head] = ()) -> TrailCheck:
    """Check every link of the hash chain, and that it contains each of the `saved` heads.

    Only a head that was saved elsewhere can reveal a truncated or a rebuilt chain.
    """
    check, unseen = TrailCheck(), set(saved) - {Head()}
    events = iter_rows(database, select(Event).options(selectinload(Event.subjects)), Event.id)
    try:
        for each in events:
            if fault := _check_link(each, check.head):
                check.faults.append(fault)
            check.head = Head(each.id, each.hash)
            unseen.discard(check.head)
            if len(check.faults) == _MAX_FAULTS:
                check.faults.append("Too many faults: the rest of the trail was not checked.")
                return check
    except (ValueError, TypeError):  # SQLite lets any value into any column
        check.faults.append(f"An event after {check.head.number} holds an unreadable value.")
        return check
    check.faults += [
        f"The trail ends at event {check.head.number}, but once reached {each.number}."
        if each.number > check.head.number
        else f"The trail up to event {each.number} is not the one whose head was saved."
        for each in sorted(unseen, key=lambda each: each.number)
    ]
    return check


def _check_link(event: Event, previous: Head) -> str | None:
    """Describe a gap before this event or a mismatch in its hash. None if it is intact."""
    first, last = previous.number + 1, event.id - 1
    if first == last:
        return f"Event {first} was removed."
    if first < last:
        return f"Events {first} to {last} were removed."
    if event.hash != hash_event(previous.hash, event, event.runs):
        return f"Event {event.id} was altered, or the hash before it."
    return None
