"""The audit's questions, as streams of records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, select
from sqlalchemy.orm import selectinload

from worker.db.engine import Database
from worker.db.states import DeliveryState, ScanState
from worker.db.tables import Delivery, Result, Scan

Record = dict[str, Any]
Row = TypeVar("Row", Scan, Result)
_PAGE = 200


@dataclass(frozen=True)
class Filters:
    patient: str | None = None
    accession: str | None = None
    state: ScanState | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        wanted = {
            Scan.patient_id: self.patient,
            Scan.accession_number: self.accession,
            Scan.state: self.state,
        }
        return [column == value for column, value in wanted.items() if value is not None]


def scans(database: Database, filters: Filters) -> Iterator[Record]:
    query = select(Scan).where(*filters.conditions()).options(selectinload(Scan.deliveries))
    for scan in _paged(database, Scan, query):
        yield {
            "scan": scan.id,
            "received_at": scan.received_at.isoformat(timespec="seconds"),
            "sender": scan.sender_ae_title,
            "source": scan.path,
            "sop_class_uid": scan.sop_class_uid,
            "state": scan.state,
            "reason": scan.reason,
            "attempts": scan.attempt,
            **_filing(scan),
        }


def results(database: Database, filters: Filters) -> Iterator[Record]:
    query = select(Result).join(Result.scan).where(*filters.conditions())
    query = query.options(selectinload(Result.scan).selectinload(Scan.deliveries))
    for result in _paged(database, Result, query):
        yield {
            "source": result.scan.path,
            **result.findings,
            "scan": result.scan_id,
            "created_at": result.created_at.isoformat(timespec="seconds"),
            "software_version": result.software_version,
            **_filing(result.scan),
        }


def _paged(database: Database, table: type[Row], query: Select[Row]) -> Iterator[Row]:
    """No transaction is open while the caller writes, so a stalled reader holds up no C-STORE."""
    after = 0
    while True:
        with database.begin() as session:
            page = session.scalars(
                query.where(table.id > after).order_by(table.id).limit(_PAGE)
            ).all()
        if not page:
            return
        yield from page
        after = page[-1].id


def _filing(scan: Scan) -> Record:
    return {
        "sop_instance_uid": scan.sop_instance_uid,
        "sha256": scan.sha256,
        "patient": {
            "id": scan.patient_id,
            "issuer": scan.patient_id_issuer,
            "name": scan.patient_name,
        },
        "study": {
            "uid": scan.study_instance_uid,
            "date": scan.study_date,
            "accession": scan.accession_number,
        },
        "delivery": {
            "state": _overall(scan),
            "objects": [_delivery(each) for each in scan.deliveries],
        },
    }


def _overall(scan: Scan) -> str:
    """The worst of its objects' states. A scan that is still being analysed owes more."""
    states = {each.state for each in scan.deliveries}
    if scan.state in (ScanState.QUEUED, ScanState.RUNNING):
        states.add(DeliveryState.PENDING)
    worst_first = (DeliveryState.FAILED, DeliveryState.PENDING, DeliveryState.DELIVERED)
    return next((state for state in worst_first if state in states), "none")


def _delivery(delivery: Delivery) -> Record:
    at = delivery.delivered_at
    return {
        "destination": delivery.destination,
        "kind": delivery.kind,
        "sop_instance_uid": delivery.sop_instance_uid,
        "state": delivery.state,
        "tries": delivery.tries,
        "status": None if delivery.status is None else f"0x{delivery.status:04X}",
        "error": delivery.error,
        "delivered_at": at and at.isoformat(timespec="seconds"),
    }
