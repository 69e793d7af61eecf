"""Every question. Each is a command of `audit`, and a route of the API."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, get_args, get_type_hints

from pydantic import JsonValue
from sqlalchemy import select

from worker.audit.drift import drift
from worker.audit.filters import Filters, Options
from worker.audit.flags import flags
from worker.audit.privacy import held, trail
from worker.audit.problems import ledger, problems
from worker.audit.provenance import provenance
from worker.audit.records import Record
from worker.audit.research import research
from worker.audit.results import comparisons, history, results
from worker.audit.scans import refusals, scans
from worker.audit.senders import senders
from worker.audit.turnaround import turnaround
from worker.db.engine import Database
from worker.db.paging import PAGE
from worker.db.tables import Scan
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass(frozen=True)
class AuditQuery:
    """Its help, its filters and its record are those of its function."""

    name: str  # public: of the command, of the route, and in the trail
    ask: Callable[[Database, Any], Iterator[Record]]
    is_confidential: bool = False  # through the API, for administrators alone

    @property
    def options(self) -> type[Options]:
        kind: type[Options] = get_type_hints(self.ask)["filters"]
        return kind

    @property
    def record(self) -> type[Record]:
        kind: type[Record] = get_args(get_type_hints(self.ask)["return"])[0]
        return kind

    def answer(
        self, database: Database, filters: Options, action: Action, limit: int | None = None
    ) -> Iterator[Record]:
        """No record is handed out before the trail says that it was.

        Asking is noted at once, whatever comes of it. Filters can hold a patient's ID, so only
        their names are.
        """
        given: list[JsonValue] = [*filters.model_dump(exclude_defaults=True)]
        records = islice(self.ask(database, filters), limit)
        first = list(islice(records, PAGE))
        with database.begin() as session:
            scans = _about(first)
            if not scans and isinstance(filters, Filters) and filters.is_narrow:  # a rate, of one
                scans = list(session.scalars(select(Scan.id).where(*filters.on_scans())))
            if session.scalar(select(Scan.id).limit(1)):  # a new database stays fit for `restore`
                record_event(session, action, scans, of=self.name, filters=given)
        return self._go_on(database, action, first, records)

    def _go_on(
        self, database: Database, action: Action, batch: list[Record], rest: Iterator[Record]
    ) -> Iterator[Record]:
        while batch:
            yield from batch
            if scans := _about(batch := list(islice(rest, PAGE))):
                with database.begin() as session:
                    record_event(session, action, scans, of=self.name, continued=True)


def _about(records: list[Record]) -> list[int]:
    return [scan for each in records for scan in each.about()]


AUDIT_QUERIES = [
    AuditQuery("scans", scans),
    AuditQuery("problems", problems),
    AuditQuery("refusals", refusals),
    AuditQuery("ledger", ledger),
    AuditQuery("turnaround", turnaround),
    AuditQuery("senders", senders),
    AuditQuery("results", results),
    AuditQuery("history", history),
    AuditQuery("comparisons", comparisons),
    AuditQuery("flags", flags),
    AuditQuery("provenance", provenance),
    AuditQuery("drift", drift),
    AuditQuery("held", held),
    AuditQuery("trail", trail, is_confidential=True),
    AuditQuery("research", research, is_confidential=True),
]
