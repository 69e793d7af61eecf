"""Who did what to a patient's data, and what of it is still here."""

import json
from collections.abc import Iterable, Iterator
from datetime import date
from typing import ClassVar

from pydantic import Field, JsonValue
from sqlalchemy import ColumnElement, func, select, tuple_
from sqlalchemy.orm import Session, selectinload

from worker.audit.filters import Conditions, Filters, Period, Text, Whose
from worker.audit.records import Record, Time
from worker.db.engine import Database
from worker.db.paging import pages, rows
from worker.db.tables import Event, Neuritis, Scan, Subject
from worker.storage.settling import files_of
from worker.trail.actions import Action
from worker.trail.chain import LONGEST_RUN, Run


class TrailFilters(Period, Whose, frozen=True):
    action: list[Action] = Field([], max_length=len(Action), description="May repeat.")
    user: Text | None = Field(None, description="This person's name, or this AE title.")


class Deed(Record, frozen=True):
    event: int
    at: Time
    user: str
    via: str
    place: str
    action: str
    scans: list[Run]
    detail: dict[str, JsonValue]
    hash: str

    COLUMNS: ClassVar = {
        **{name: name for name in ("event", "at", "user", "via", "place", "action")},
        "scans": "listed",
        "detail": "detail",
    }

    @property
    def listed(self) -> str:
        """A spreadsheet would take 3-5 for a date."""
        return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in self.scans)

    @classmethod
    def of(cls, event: Event) -> "Deed":
        return cls(
            event=event.id,
            at=event.at,
            user=event.actor,
            via=event.via,
            place=event.place,
            action=event.action,
            scans=event.runs,
            detail=json.loads(event.detail),
            hash=event.hash,
        )


class Held(Record, frozen=True):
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

    def about(self) -> list[int]:
        return [self.scan] if self.scan else []


def is_about(which: Conditions) -> ColumnElement[bool]:
    """Whether an event is about any of those scans."""
    near = Subject.first_scan.between(Scan.id - LONGEST_RUN + 1, Scan.id)
    runs = (
        select(Subject.event_id)
        .select_from(Scan)
        .join(Subject, near & (Subject.last_scan >= Scan.id))
    )
    return Event.id.in_(runs.where(*which))


def latest_deeds(session: Session, scan: int, actions: Iterable[Action], most: int) -> list[Deed]:
    query = select(Event).where(is_about([Scan.id == scan]), Event.action.in_(list(actions)))
    query = query.options(selectinload(Event.subjects)).order_by(Event.id.desc()).limit(most)
    return list(map(Deed.of, session.scalars(query)))


def trail(database: Database, filters: TrailFilters) -> Iterator[Deed]:
    """Who received, analysed, sent, viewed, exported or deleted what, and when."""
    query = select(Event).where(*filters.during(Event.at)).options(selectinload(Event.subjects))
    if named := filters.named():
        query = query.where(is_about(named))
    if filters.action:
        query = query.where(Event.action.in_(filters.action))
    if filters.user is not None:
        query = query.where(func.lower(Event.actor) == func.lower(filters.user))
    return map(Deed.of, rows(database, query, Event.id))


def held(database: Database, filters: Filters) -> Iterator[Held]:
    """What is still held: each scan's record, results and files, and each episode of neuritis."""
    query = select(Scan).where(*filters.on_scans())
    loads = selectinload(Scan.deliveries), selectinload(Scan.results)
    for page in pages(database, query.options(*loads), Scan.id):
        with database.begin() as session:
            files = [len(files_of(session, [scan.id])) for scan in page]
        for scan, count in zip(page, files, strict=True):
            yield Held(
                what="scan",
                patient_id=scan.patient_id,
                issuer=scan.patient_id_issuer,
                day=scan.study_day,
                scan=scan.id,
                accession=scan.accession_number,
                results=len(scan.results),
                files=count,
                files_deleted_at=scan.deleted_at,
                sent_to=sorted({e.destination for e in scan.deliveries if e.tries > e.turned_away}),
            )
    theirs = select(Scan.patient_id, Scan.patient_id_issuer).where(*filters.on_scans())
    episodes = select(Neuritis).where(
        tuple_(Neuritis.patient_id, Neuritis.patient_id_issuer).in_(theirs)
    )
    for each in rows(database, episodes, Neuritis.id):
        yield Held(
            what=f"optic neuritis, {each.eye}",
            patient_id=each.patient_id,
            issuer=each.patient_id_issuer,
            day=each.onset,
        )
