"""Find events that were altered or removed."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from worker.db.engine import Database
from worker.db.paging import rows
from worker.db.tables import Event
from worker.trail.chain import Head, digest

_MOST_FAULTS = 100


@dataclass
class TrailCheck:
    head: Head = field(default_factory=Head)
    faults: list[str] = field(default_factory=list)


def verify(database: Database, kept: Collection[Head] = ()) -> TrailCheck:
    """Only a head that was kept elsewhere shows a tail that is cut off, or a chain made anew."""
    found, unmet = TrailCheck(), set(kept) - {Head()}
    events = rows(database, select(Event).options(selectinload(Event.subjects)), Event.id)
    try:
        for each in events:
            if fault := _fault(each, found.head):
                found.faults.append(fault)
            found.head = Head(each.id, each.hash)
            unmet.discard(found.head)
            if len(found.faults) == _MOST_FAULTS:
                found.faults.append("The rest is not checked.")
                return found
    except (ValueError, TypeError):  # SQLite lets any value into any column
        found.faults.append(f"An event after {found.head.number} holds what cannot be read.")
        return found
    found.faults += [
        f"The trail ends at event {found.head.number}, but once reached {each.number}."
        if each.number > found.head.number
        else f"The trail up to event {each.number} is not the one whose head was kept."
        for each in sorted(unmet, key=lambda each: each.number)
    ]
    return found


def _fault(event: Event, before: Head) -> str | None:
    first, last = before.number + 1, event.id - 1
    if first == last:
        return f"Event {first} was removed."
    if first < last:
        return f"Events {first} to {last} were removed."
    if event.hash != digest(before.hash, event, event.runs):
        return f"Event {event.id} was altered, or the hash before it."
    return None
