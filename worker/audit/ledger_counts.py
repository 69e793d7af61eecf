"""Where every received object stands."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from worker.core.enums import (
    SET_ASIDE,
    UNDER_WAY,
    DeliveryState,
    ObjectKind,
    ScanState,
)
from worker.db.engine import Database
from worker.db.paging import spans
from worker.db.tables import Delivery, Result, Scan

_ALWAYS = true()


@dataclass(frozen=True)
class Ledger:
    received: int
    delivered: int
    failed: int
    skipped: int
    pending: int

    @property
    def balances(self) -> bool:
        return self.received == self.delivered + self.failed + self.skipped + self.pending


def count_ledger(database: Database, *which: ColumnElement[bool]) -> Ledger:
    parts = []
    for span in spans(database, Scan.id):
        with database.begin() as session:
            parts.append(astuple(read_ledger(session, span, *which)))
    return Ledger(*map(sum, zip(*parts, strict=True)))


def read_ledger(session: Session, *which: ColumnElement[bool]) -> Ledger:
    """In one statement."""
    counts = (func.count().filter(condition) for condition in standings().values())
    found: Sequence[Any] = session.execute(select(func.count(Scan.id), *counts).where(*which)).one()
    return Ledger(*found)


def standings() -> dict[str, ColumnElement[bool]]:
    """Each scan must show the rows that its state calls for, or it is counted nowhere: a lease if
    it runs, one standing result if it was analysed, a reason if not.
    """

    def owes(*states: DeliveryState, also: ColumnElement[bool] = _ALWAYS) -> ColumnElement[bool]:
        owed = select(Delivery.id).where(Delivery.scan_id == Scan.id, Delivery.state.in_(states))
        return owed.where(also).exists()

    standing = select(func.count()).where(Result.scan_id == Scan.id, Result.is_current)
    is_explained = Scan.reason.is_not(None)
    is_analyzed = (Scan.state == ScanState.ANALYZED) & (standing.scalar_subquery() == 1)
    is_set_aside = Scan.state.in_(SET_ASIDE) & is_explained
    is_failed = (Scan.state == ScanState.FAILED) & is_explained
    is_judged = is_analyzed | is_set_aside | is_failed
    is_waiting = (Scan.state == ScanState.QUEUED) & (Scan.attempts_left > 0)
    is_running = (Scan.state == ScanState.RUNNING) & Scan.lease_until.is_not(None)
    sending, unsent = owes(*UNDER_WAY), owes(DeliveryState.FAILED)
    its_result = select(Result.id).where(Result.id == Delivery.result_id, Result.superseded)
    stands = (Delivery.kind != ObjectKind.COMPARISON) & ~its_result.exists()
    given_up = owes(DeliveryState.CANCELED, also=stands)
    return {
        "delivered": is_analyzed & ~sending & ~unsent & ~given_up,
        "failed": is_judged & ~sending & (is_failed | unsent),
        "skipped": (is_set_aside | (is_analyzed & given_up)) & ~sending & ~unsent,
        "pending": is_waiting | is_running | (is_judged & sending),
    }


LATE = timedelta(minutes=30)  # a scan or a delivery that has waited this long needs attention
