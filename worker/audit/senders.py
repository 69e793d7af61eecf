"""The `senders` query: when each scanner last sent an object."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from sqlalchemy import func, select

from worker.audit.filters import Filters
from worker.audit.records import Record, Time
from worker.core.enums import Priority
from worker.db.engine import Database, now
from worker.db.tables import Scan

_LOOKBACK, _MIN_SILENCE, _HOUR = timedelta(weeks=8), timedelta(days=1), timedelta(hours=1)


class SenderRow(Record, frozen=True):
    """A scanner's activity. `quiet`: silent for over a day, and longer than its longest pause."""

    sender: str
    device: str
    objects: int
    last_at: Time
    silent_h: float
    longest_pause_h: float
    quiet: bool


def senders(database: Database, filters: Filters) -> Iterator[SenderRow]:
    """List when each scanner last sent anything, and whether it is unusually quiet."""
    live = [Scan.priority != Priority.BACKFILL, Scan.sender_ae_title != "", *filters.on_scans()]
    scanner = Scan.sender_ae_title, Scan.manufacturer, Scan.model_name
    query = select(*scanner, func.count(), func.max(Scan.received_at)).where(*live)
    with database.begin() as session:
        moment, found = now(session), session.execute(query.group_by(*scanner)).all()
    for *names, count, last in sorted(found):
        same = (column == name for column, name in zip(scanner, names, strict=True))
        recent = select(Scan.received_at).where(*live, *same, Scan.received_at >= last - _LOOKBACK)
        with database.begin() as session:
            pause = _longest_pause(sorted(session.scalars(recent)))
        yield SenderRow(
            sender=names[0],
            device=" ".join(names[1:]).strip(),
            objects=count,
            last_at=last,
            silent_h=round((moment - last) / _HOUR, 1),
            longest_pause_h=round(pause / _HOUR, 1),
            quiet=moment - last > max(pause, _MIN_SILENCE),
        )


def _longest_pause(arrivals: list[datetime]) -> timedelta:
    return max((later - first for first, later in pairwise(arrivals)), default=timedelta())
