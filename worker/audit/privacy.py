"""The `trail` and `held` queries: who did what to a patient's data, and what is still stored."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import ClassVar, Self

from pydantic import Field, JsonValue, model_validator
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload, selectinload

from worker.audit.filters import Conditions, Filters, IdFilters, Period, Text
from worker.audit.records import Record, Time
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.paging import iter_by_id, iter_pages, iter_rows
from worker.db.tables import MAX_ID, Event, Neuritis, Scan, Subject
from worker.storage.records import owners_of_files
from worker.trail.actions import Action
from worker.trail.chain import LONGEST_RUN, Run, read_head, runs_of

_EVENT_PARTS = selectinload(Event.subjects), selectinload(Event.reason)
_EVENTS_PER_READ = 20_000  # bounds each transaction, because a reader blocks SQLite's writers


class TrailFilters(Period, IdFilters, frozen=True):
    action: list[Action] = Field(
        [], max_length=len(Action), description="Only this action. Repeatable."
    )
    user: Text | None = Field(None, description="Only actions by this user name or AE title.")

    @model_validator(mode="after")
    def _check_issuer(self) -> Self:
        if self.issuer is not None and not self.is_narrow:
            raise ValueError("an issuer needs its patient ID: give both")
        return self

    def on_events(self) -> Conditions:
        """SQL conditions on `Event` for the period, the actions and the user."""
        which = self.during(Event.at)
        if self.action:
            which.append(Event.action.in_(self.action))
        if self.user is not None:
            which.append(func.lower(Event.actor) == func.lower(self.user))
        return which


class TrailEventRow(Record, frozen=True):
    """One event of the audit trail. `scans` holds ranges of scan numbers, as first and last."""

    event: int
    at: Time
    user: str
    via: str
    place: str
    action: str
    scans: list[Run]
    detail: dict[str, JsonValue]
    reason: str | None  # of a withdrawal; it is not hashed, and an erasure blanks it
    hash: str

    COLUMNS: ClassVar = {
        **{name: name for name in ("event", "at", "user", "via", "place", "action")},
        "scans": "listed",
        "detail": "detail",
        "reason": "reason",
    }

    @property
    def listed(self) -> str:
        """The scan ranges as text, such as "3 to 5": a spreadsheet would read 3-5 as a date."""
        return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in self.scans)

    def scan_ids(self) -> list[int]:
        return [first for first, _ in self.scans] if self.reason else []

    @classmethod
    def of(cls, event: Event) -> "TrailEventRow":
        return cls(
            event=event.id,
            at=event.at,
            user=event.actor,
            via=event.via,
            place=event.place,
            action=event.action,
            scans=event.runs,
            detail=json.loads(event.detail),
            reason=event.reason.text if event.reason else None,
            hash=event.hash,
        )


class HeldRow(Record, frozen=True):
    """One scan or episode of optic neuritis that is still stored for a patient."""

    what: str
    patient_id: str
    issuer: str
    day: date | None
    scan: int | None = None
    accession: str | None = None
    results: int = 0
    files: int = 0
    files_deleted_at: Time | None = None
    sent_to: list[str] = Field([])

    def scan_ids(self) -> list[int]:
        return [self.scan] if self.scan else []


def latest_events(
    session: Session, scan: int, actions: Iterable[Action], limit: int
) -> list[TrailEventRow]:
    """Return a scan's most recent events with these actions, newest first."""
    numbers = _event_ids(session, (scan, scan), [Event.action.in_(list(actions))])
    return _load_events(session, sorted(numbers)[-limit:])[::-1]


def trail(database: Database, filters: TrailFilters) -> Iterator[TrailEventRow]:
    """List who received, analysed, sent, viewed, exported or deleted what, and when."""
    query = select(Event).options(*_EVENT_PARTS)
    if filters.is_narrow:
        events = iter_by_id(database, query, Event.id, _named_event_ids(database, filters))
    else:
        events = iter_rows(database, query.where(*filters.on_events()), Event.id)
    yield from map(TrailEventRow.of, events)


def newest_events(
    database: Database, filters: TrailFilters, before: int | None, limit: int
) -> list[TrailEventRow]:
    """Return the latest matching events whose numbers are below `before`, newest first."""
    with database.begin() as session:
        end = min(read_head(session).number + 1, before or MAX_ID)
    if filters.is_narrow:
        numbers = [each for each in _named_event_ids(database, filters) if each < end][-limit:]
    else:
        numbers, matching = [], select(Event.id).where(*filters.on_events())
        while end > 1 and len(numbers) < limit:
            part = matching.where(Event.id.between(end - _EVENTS_PER_READ, end - 1))
            with database.begin() as session:
                numbers += session.scalars(part.order_by(Event.id.desc()).limit(limit))
            end -= _EVENTS_PER_READ
    with database.begin() as session:
        return _load_events(session, numbers[:limit])[::-1]


def _named_event_ids(database: Database, filters: TrailFilters) -> list[int]:
    """Return the sorted IDs of the matching events of the scans that narrow filters pick."""
    found = set[int]()
    for run in runs_of(iter_rows(database, select(Scan.id).where(*filters.named()), Scan.id)):
        with database.begin() as session:
            found.update(_event_ids(session, run, filters.on_events()))
    return sorted(found)


def _event_ids(session: Session, run: Run, which: Conditions) -> Sequence[int]:
    """Return the IDs of the matching events that involve any scan in this range.

    It filters by literal numbers. With a join to the scans, PostgreSQL's planner would expect a
    ninth of the trail to match.
    """
    near = Subject.first_scan.between(run[0] - LONGEST_RUN + 1, run[1])
    is_wanted = select(Event.id).where(Event.id == Subject.event_id, *which).scalar_subquery()
    numbers = select(Subject.event_id).where(near, Subject.last_scan >= run[0])
    return session.scalars(numbers.where(is_wanted.is_not(None))).all()


def _load_events(session: Session, numbers: list[int]) -> list[TrailEventRow]:
    query = select(Event).where(Event.id.in_(numbers)).options(*_EVENT_PARTS)
    return list(map(TrailEventRow.of, session.scalars(query.order_by(Event.id))))


def held(database: Database, filters: Filters) -> Iterator[HeldRow]:
    """List the patient data still stored: scans, results, files and episodes of optic neuritis."""
    query = select(Scan).where(Scan.state != ScanState.ERASED, *filters.on_scans())
    loads = selectinload(Scan.deliveries), selectinload(Scan.results)
    for page in iter_pages(database, query.options(*loads), Scan.id):
        with database.begin() as session:
            files = Counter(owners_of_files(session, [scan.id for scan in page]).values())
        for scan in page:
            yield HeldRow(
                what="scan",
                patient_id=scan.patient_id,
                issuer=scan.patient_id_issuer,
                day=scan.study_day,
                scan=scan.id,
                accession=scan.accession_number,
                results=len(scan.results),
                files=files[scan.id],
                files_deleted_at=scan.deleted_at,
                sent_to=sorted({e.destination for e in scan.deliveries if e.may_have_arrived()}),
            )
    patients = select(Scan.record_id).where(*filters.on_scans())
    episodes = select(Neuritis).where(Neuritis.record_id.in_(patients))
    for each in iter_rows(database, episodes.options(joinedload(Neuritis.record)), Neuritis.id):
        yield HeldRow(
            what=f"optic neuritis, {each.eye}",
            patient_id=each.record.patient_id,
            issuer=each.record.issuer,
            day=each.onset,
        )
