"""What has not gone through, and whether everything is accounted for."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from enum import StrEnum

from sqlalchemy import ColumnElement, select, union
from sqlalchemy.orm import selectinload

from worker.audit.filters import Callers, Filters
from worker.audit.ledger_counts import LATE, count_ledger, standings
from worker.audit.records import Record, Time, joined
from worker.audit.scans import refusals
from worker.core.enums import UNDELIVERED, UNFINISHED, DeliveryState, Priority, ScanState
from worker.db.engine import Database, now
from worker.db.paging import rows
from worker.db.tables import Delivery, Scan


class Kind(StrEnum):
    STUCK = "stuck"
    FAILED = "failed"
    SKIPPED = "skipped"
    REFUSED = "refused"


class Problem(Record, frozen=True):
    kind: Kind
    at: Time
    sender: str
    count: int = 1
    scan: int | None = None
    patient_id: str | None = None
    accession: str | None = None
    why: str

    def about(self) -> list[int]:
        return [self.scan] if self.scan else []


class Balance(Record, frozen=True):
    received: int
    delivered: int
    failed: int
    skipped: int
    pending: int
    balances: bool


def needs_attention(moment: datetime) -> ColumnElement[bool]:
    """Failed, met with an error, or waiting for long. Each part is found by an index."""
    is_late = (Scan.priority <= Priority.ROUTINE) & (Scan.waiting_since() < moment - LATE)
    is_untried = (Delivery.state == DeliveryState.PENDING) & (Delivery.priority <= Priority.ROUTINE)
    is_held_up = Delivery.error.is_not(None) | (is_untried & (Delivery.queued_at < moment - LATE))
    return Scan.id.in_(
        union(
            select(Scan.id).where(Scan.state == ScanState.FAILED).correlate(None),
            select(Scan.id).where(Scan.state.in_(UNFINISHED), is_late).correlate(None),
            select(Delivery.scan_id).where(Delivery.state.in_(UNDELIVERED), is_held_up),
        )
    )


def problems(database: Database, filters: Filters) -> Iterator[Problem]:
    """What is stuck, failed, skipped or refused, and why."""
    with database.begin() as session:
        is_held_up, stands = needs_attention(now(session)), standings()
    query = select(Scan).where(*filters.on_scans()).options(selectinload(Scan.deliveries))
    for kind, condition in (
        (Kind.STUCK, stands["pending"] & is_held_up),
        (Kind.FAILED, stands["failed"]),
        (Kind.SKIPPED, stands["skipped"] & (Scan.state != ScanState.ERASED)),
    ):
        for scan in rows(database, query.where(condition), Scan.id):
            yield Problem(
                kind=kind,
                at=scan.received_at,
                sender=scan.sender_ae_title,
                scan=scan.id,
                patient_id=scan.patient_id,
                accession=scan.accession_number,
                why=_why(scan),
            )
    given = filters.model_dump(exclude_defaults=True)
    if given.keys() <= Callers.model_fields.keys():  # nothing else is known of what was refused
        for each in refusals(database, Callers(**given)):
            why = f"From {each.address}: {each.reason}" if each.address else each.reason
            yield Problem(
                kind=Kind.REFUSED, at=each.last_at, sender=each.ae_title, count=each.count, why=why
            )


def ledger(database: Database, filters: Filters) -> Iterator[Balance]:
    """Whether received equals delivered + failed + skipped + pending."""
    found = count_ledger(database, *filters.on_scans())
    yield Balance(**asdict(found), balances=found.balances)


def _why(scan: Scan) -> str:
    own = {
        ScanState.QUEUED: "It is waiting for a worker.",
        ScanState.RUNNING: "A worker has it.",
        ScanState.WITHDRAWN: "It was withdrawn:",
    }
    held_up = (
        f"To {each.destination}, {each.state}{f': {each.error}' if each.error else '.'}"
        for each in scan.deliveries
        if each.state != DeliveryState.DELIVERED
    )
    return joined(own.get(scan.state), scan.reason, *held_up)
