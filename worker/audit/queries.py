"""The audit's questions, as streams of records."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, select
from sqlalchemy.orm import selectinload

from ai.findings import Findings
from worker.db.engine import Database
from worker.db.states import UNFINISHED, DeliveryState, Priority, ScanState
from worker.db.tables import Comparison, Delivery, Refusal, Result, Scan

Record = dict[str, Any]
Row = TypeVar("Row", Scan, Result, Comparison, Refusal)
_PAGE = 200
_DELIVERIES = selectinload(Scan.deliveries).selectinload(Delivery.answers)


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
    query = select(Scan).where(*filters.conditions()).options(_DELIVERIES)
    for scan in _paged(database, Scan, query):
        yield {
            "scan": scan.id,
            "received_at": _time(scan.received_at),
            "sender": scan.sender_ae_title,
            "source": scan.path,
            "sop_class_uid": scan.sop_class_uid,
            "state": scan.state,
            "reason": scan.reason,
            "attempts": scan.attempt,
            "route": scan.route,
            "priority": Priority(scan.priority).name.lower(),
            "deleted_at": _time(scan.deleted_at),
            **_filing(scan),
        }


def results(database: Database, filters: Filters, *, superseded: bool = False) -> Iterator[Record]:
    query = select(Result).filter_by(superseded=superseded).join(Result.scan)
    query = query.where(*filters.conditions()).options(
        selectinload(Result.scan).options(_DELIVERIES), selectinload(Result.comparisons)
    )
    for result in _paged(database, Result, query):
        current = (each.findings for each in result.comparisons if not each.superseded)
        yield {
            "source": result.scan.path,
            **Findings.model_validate(result.findings).model_dump(mode="json"),
            "inter_eye": next(current, None),
            "scan": result.scan_id,
            "created_at": _time(result.created_at),
            "superseded": result.superseded,
            "software_version": result.software_version,
            **_filing(result.scan),
        }


def comparisons(database: Database, filters: Filters) -> Iterator[Record]:
    """A filter may match either eye's scan."""
    wanted = select(Result.id).join(Result.scan).where(*filters.conditions())
    eyes = (Comparison.right, Comparison.left)
    query = (
        select(Comparison)
        .where(Comparison.of(wanted))
        .options(*(selectinload(e).selectinload(Result.scan).options(_DELIVERIES) for e in eyes))
    )
    for each in _paged(database, Comparison, query):
        right, left, uid = each.right.scan, each.left.scan, each.report["instance_uid"]
        sent = [d for d in right.deliveries + left.deliveries if d.sop_instance_uid == uid]
        yield {
            "comparison": each.id,
            "created_at": _time(each.created_at),
            "right_scan": right.id,
            "left_scan": left.id,
            "superseded": each.superseded,
            **each.findings,
            "sop_instance_uid": uid,
            **_patient_and_study(right),
            "delivery": _deliveries(sent),
        }


def refusals(database: Database) -> Iterator[Record]:
    for each in _paged(database, Refusal, select(Refusal)):
        yield {
            "first_at": _time(each.first_at),
            "last_at": _time(each.last_at),
            "count": each.count,
            "ae_title": each.ae_title,
            "address": each.address,
            "status": _status(each.status),
            "reason": each.reason,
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
        **_patient_and_study(scan),
        "delivery": _deliveries(scan.deliveries, owes_more=scan.state in UNFINISHED),
    }


def _patient_and_study(scan: Scan) -> Record:
    return {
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
    }


def _deliveries(deliveries: list[Delivery], *, owes_more: bool = False) -> Record:
    """The overall state is the worst of the objects'."""
    states = {each.state for each in deliveries}
    if owes_more or DeliveryState.UNCONFIRMED in states:
        states.add(DeliveryState.PENDING)
    worst_first = (DeliveryState.FAILED, DeliveryState.PENDING, DeliveryState.DELIVERED)
    return {
        "state": next((state for state in worst_first if state in states), "none"),
        "objects": [_delivery(each) for each in deliveries],
    }


def _delivery(delivery: Delivery) -> Record:
    return {
        "destination": delivery.destination,
        "kind": delivery.kind,
        "sop_instance_uid": delivery.sop_instance_uid,
        "state": delivery.state,
        "tries": delivery.tries,
        "status": _status(delivery.status),
        "error": delivery.error,
        "delivered_at": _time(delivery.delivered_at),
        "rejected": delivery.rejected,
        "answers": [
            {
                "to": "commitment" if each.transaction_uid else "store",
                "asked_at": _time(each.asked_at),
                "answered_at": _time(each.answered_at),
                "status": _status(each.status),
                "error": each.error,
            }
            for each in delivery.answers
        ],
    }


def _status(status: int | None) -> str | None:
    return None if status is None else f"0x{status:04X}"


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
