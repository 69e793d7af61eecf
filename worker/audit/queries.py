"""The list of audit queries. Each is a command under `audit` and a route of the API."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pkgutil import resolve_name
from typing import Any, get_args, get_type_hints

from pydantic import JsonValue
from sqlalchemy import select

from worker.audit.filters import Filters, Options
from worker.audit.records import Record
from worker.db.engine import Database
from worker.db.paging import PAGE_SIZE
from worker.db.tables import Scan
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass(frozen=True)
class AuditQuery:
    """An audit query. Its function supplies the help text, the filter type and the row type."""

    name: str  # public: names the command, the API route and the query in the audit trail
    function: str  # its module in worker/audit and its name there, imported on first use
    is_confidential: bool = False  # the API serves it only to administrators

    @property
    def ask(self) -> Callable[[Database, Any], Iterator[Record]]:
        found: Callable[..., Iterator[Record]] = resolve_name(f"worker.audit.{self.function}")
        return found

    @property
    def options(self) -> type[Options]:
        """The filter model, from the annotation of the function's `filters` parameter."""
        kind: type[Options] = get_type_hints(self.ask)["filters"]
        return kind

    @property
    def record(self) -> type[Record]:
        """The row type, from the function's return annotation."""
        kind: type[Record] = get_args(get_type_hints(self.ask)["return"])[0]
        return kind

    def run_logged(
        self, database: Database, filters: Options, action: Action, limit: int | None = None
    ) -> Iterator[Record]:
        """Run the query, and log each batch of rows in the audit trail before returning it.

        The query is logged at once, even if it finds nothing. Only the names of its filters are
        logged, because their values can hold a patient ID.
        """
        names: list[JsonValue] = [*filters.model_dump(exclude_defaults=True)]
        records = islice(self.ask(database, filters), limit)
        first = list(islice(records, PAGE_SIZE))
        with database.begin() as session:
            scans = _scan_ids(first)
            # Counts and rates name no scan, but reveal a patient's data if filtered to one.
            if not scans and isinstance(filters, Filters) and filters.is_narrow:
                scans = list(session.scalars(select(Scan.id).where(*filters.on_scans())))
            if session.scalar(select(Scan.id).limit(1)):  # `restore` needs a database with no rows
                record_event(session, action, scans, of=self.name, filters=names)
        return self._stream(database, action, first, records)

    def _stream(
        self, database: Database, action: Action, batch: list[Record], rest: Iterator[Record]
    ) -> Iterator[Record]:
        """Yield the logged first batch, then the rest, logging each batch before it is yielded."""
        while batch:
            yield from batch
            if scans := _scan_ids(batch := list(islice(rest, PAGE_SIZE))):
                with database.begin() as session:
                    record_event(session, action, scans, of=self.name, continued=True)


def _scan_ids(records: list[Record]) -> list[int]:
    return [scan for each in records for scan in each.scan_ids()]


AUDIT_QUERIES = [
    AuditQuery("scans", "scans:scans"),
    AuditQuery("problems", "problems:problems"),
    AuditQuery("refusals", "scans:refusals"),
    AuditQuery("ledger", "problems:ledger"),
    AuditQuery("turnaround", "turnaround:turnaround"),
    AuditQuery("senders", "senders:senders"),
    AuditQuery("patients", "patients:patients"),
    AuditQuery("corrections", "patients:corrections"),
    AuditQuery("results", "results:results"),
    AuditQuery("history", "history:history"),
    AuditQuery("comparisons", "results:comparisons"),
    AuditQuery("flags", "flags:flags"),
    AuditQuery("provenance", "provenance:provenance"),
    AuditQuery("drift", "drift:drift"),
    AuditQuery("held", "privacy:held"),
    AuditQuery("trail", "privacy:trail", is_confidential=True),
    AuditQuery("research", "research:research", is_confidential=True),
]
