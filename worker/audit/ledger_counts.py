"""Count each received object as delivered, failed, skipped or pending."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from worker.core.enums import IN_FLIGHT, SET_ASIDE, DeliveryState, ObjectKind, ScanState
from worker.db.engine import Database
from worker.db.paging import iter_id_ranges
from worker.db.tables import Delivery, Result, Scan

LATE = timedelta(minutes=30)  # a scan or a delivery that has waited this long needs attention


@dataclass(frozen=True)
class Ledger:
    """How many objects were received, and how many of them are in each category."""

    received: int
    delivered: int
    failed: int
    skipped: int
    pending: int

    @property
    def balances(self) -> bool:
        """Whether the four categories add up to the number received."""
        return self.received == self.delivered + self.failed + self.skipped + self.pending


def count_ledger(database: Database, *which: ColumnElement[bool]) -> Ledger:
    """Count the matching scans. On SQLite it takes many short transactions, to let writers in."""
    parts = []
    for span in iter_id_ranges(database, Scan.id):
        with database.begin() as session:
            parts.append(astuple(read_ledger(session, span, *which)))
    return Ledger(*map(sum, zip(*parts, strict=True)))


def read_ledger(session: Session, *which: ColumnElement[bool]) -> Ledger:
    """Count the matching scans in one SQL statement, so that the counts are of one moment."""
    counts = (func.count().filter(condition) for condition in ledger_categories().values())
    found: Sequence[Any] = session.execute(select(func.count(Scan.id), *counts).where(*which)).one()
    return Ledger(*found)


def ledger_categories() -> dict[str, ColumnElement[bool]]:
    """Return the SQL condition on `Scan` for each category of the ledger.

    A scan must have what its state requires: a lease if running, one current result if analysed,
    and a reason if not. Otherwise it is in no category, and the ledger does not balance.
    """
    results = select(func.count()).where(Result.scan_id == Scan.id, Result.is_current)
    has_reason = Scan.reason.is_not(None)
    is_analyzed = (Scan.state == ScanState.ANALYZED) & (results.scalar_subquery() == 1)
    is_set_aside = Scan.state.in_(SET_ASIDE) & has_reason
    is_failed = (Scan.state == ScanState.FAILED) & has_reason
    is_finished = is_analyzed | is_set_aside | is_failed
    is_waiting = (Scan.state == ScanState.QUEUED) & (Scan.attempts_left > 0)
    is_running = (Scan.state == ScanState.RUNNING) & Scan.lease_until.is_not(None)
    deliveries = select(Delivery.id).where(Delivery.scan_id == Scan.id)
    sending = deliveries.where(Delivery.state.in_(IN_FLIGHT)).exists()
    unsent = deliveries.where(Delivery.state == DeliveryState.FAILED).exists()
    superseded = select(Result.id).where(Result.id == Delivery.result_id, Result.superseded)
    is_current = (Delivery.kind != ObjectKind.COMPARISON) & ~superseded.exists()
    canceled = deliveries.where(Delivery.state == DeliveryState.CANCELED, is_current).exists()
    return {
        "delivered": is_analyzed & ~sending & ~unsent & ~canceled,
        "failed": is_finished & ~sending & (is_failed | unsent),
        "skipped": (is_set_aside | (is_analyzed & canceled)) & ~sending & ~unsent,
        "pending": is_waiting | is_running | (is_finished & sending),
    }
