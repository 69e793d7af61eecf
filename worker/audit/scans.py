"""The `scans` and `refusals` queries, and the delivery details that other queries share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from ai.core.codes import ReasonCode
from worker.audit.filters import Filters, SenderFilters, iter_matching
from worker.audit.records import Patient, Record, ScanRecord, Study, Time, as_hex, join_notes
from worker.core.enums import DeliveryState, Priority
from worker.db import tables
from worker.db.engine import Database
from worker.db.not_accepted import any_missed
from worker.db.paging import iter_rows
from worker.db.tables import Refusal, Scan

WITH_DELIVERIES = selectinload(Scan.deliveries).selectinload(tables.Delivery.answers)
_WORST_FIRST = (
    DeliveryState.FAILED,
    DeliveryState.PENDING,
    DeliveryState.DELIVERED,
    DeliveryState.NOT_ACCEPTED,
)


class ResponseRow(BaseModel, frozen=True):
    """A destination's response to one store or storage commitment request."""

    to: str
    asked_at: Time
    answered_at: Time | None
    status: str | None
    error: str | None


class DeliveryRow(BaseModel, frozen=True):
    """The delivery of one object to one destination, with each response."""

    destination: str
    kind: str
    sop_instance_uid: str
    state: str
    tries: int
    status: str | None
    error: str | None
    delivered_at: Time | None
    may_have_arrived: bool  # whatever its state: a cancellation takes nothing back
    rejected: bool
    answers: list[ResponseRow]

    @classmethod
    def of(cls, row: tables.Delivery) -> "DeliveryRow":
        return cls(
            destination=row.destination,
            kind=row.kind,
            sop_instance_uid=row.sop_instance_uid,
            state=row.state,
            tries=row.tries,
            status=as_hex(row.status),
            error=row.error,
            delivered_at=row.delivered_at,
            may_have_arrived=row.may_have_arrived(),
            rejected=row.rejected,
            answers=[
                ResponseRow(
                    to="commitment" if each.transaction_uid else "store",
                    asked_at=each.asked_at,
                    answered_at=each.answered_at,
                    status=as_hex(each.status),
                    error=each.error,
                )
                for each in row.answers
            ],
        )


class DeliverySummary(BaseModel, frozen=True):
    """The deliveries of a scan, result or comparison, and their overall state."""

    state: str
    objects: list[DeliveryRow]

    @classmethod
    def of(cls, sent: Sequence[tables.Delivery], *, owes_more: bool = False) -> "DeliverySummary":
        return cls(
            state=worst_state(sent, owes_more=owes_more), objects=list(map(DeliveryRow.of, sent))
        )

    @property
    def errors(self) -> list[str | None]:
        return [each.error for each in self.objects]

    @property
    def answers(self) -> str:
        """Counts by destination, state and status, such as "pacs: 4 delivered (0x0000)"."""
        counts = Counter((each.destination, each.state, each.status) for each in self.objects)
        return ", ".join(
            f"{to}: {count} {state}{f' ({status})' if status else ''}"
            for (to, state, status), count in counts.items()
        )


def worst_state(deliveries: Sequence[tables.Delivery], *, owes_more: bool = False) -> str:
    """Return the worst state of these deliveries: failed, pending, delivered, not accepted, or else
    "none". A missed one counts as failed, and an unconfirmed one as pending. So does `owes_more`:
    more deliveries are yet to be queued.
    """
    states = {each.state for each in deliveries}
    if owes_more or DeliveryState.UNCONFIRMED in states:
        states.add(DeliveryState.PENDING)
    if any_missed(deliveries):
        states.add(DeliveryState.FAILED)
    return next((state for state in _WORST_FIRST if state in states), "none")


class ScanFields(ScanRecord, frozen=True):
    """The fields that scan and result rows share: source file, patient, study and deliveries."""

    source: str
    sop_instance_uid: str
    sha256: str
    patient: Patient
    study: Study
    delivery: DeliverySummary
    held: bool  # its result is not sent until it is signed

    @staticmethod
    def fields_of(scan: Scan) -> dict[str, Any]:
        """Return the shared fields as keyword arguments for a subclass."""
        return {
            "scan": scan.id,
            "source": scan.path,
            "sop_instance_uid": scan.sop_instance_uid,
            "sha256": scan.sha256,
            "patient": Patient.of(scan),
            "study": Study.of(scan),
            "delivery": DeliverySummary.of(scan.deliveries, owes_more=scan.owes_deliveries),
            "held": scan.is_held,
        }


class ScanRow(ScanFields, frozen=True):
    """One received object, its state and its deliveries."""

    received_at: Time
    sender: str
    sop_class_uid: str
    state: str
    reason: str | None
    reason_code: ReasonCode | None
    attempts: int
    route: str | None
    priority: str
    deleted_at: Time | None

    COLUMNS: ClassVar = {
        "scan": "scan",
        "received_at": "received_at",
        "sender": "sender",
        "patient_id": "patient.id",
        "accession": "study.accession",
        "state": "state",
        "delivery": "delivery.state",
        "answers": "delivery.answers",
        "issuer": "patient.issuer",
        "notes": "notes",
    }

    @property
    def notes(self) -> str:
        return join_notes(self.reason, *self.delivery.errors)

    @classmethod
    def of(cls, scan: Scan) -> "ScanRow":
        return cls(
            received_at=scan.received_at,
            sender=scan.sender_ae_title,
            sop_class_uid=scan.sop_class_uid,
            state=scan.state,
            reason=scan.reason,
            reason_code=scan.reason_code,
            attempts=scan.attempt,
            route=scan.route,
            priority=Priority(scan.priority).name.lower(),
            deleted_at=scan.deleted_at,
            **ScanFields.fields_of(scan),
        )


class RefusalRow(Record, frozen=True):
    """One caller's refusals for one reason within an hour, with their count."""

    first_at: Time
    last_at: Time
    count: int
    ae_title: str
    address: str
    status: str | None
    reason: str

    COLUMNS: ClassVar = {
        **{key: key for key in ("first_at", "last_at", "count", "ae_title", "address", "status")},
        "notes": "reason",
    }


def scans(database: Database, filters: Filters) -> Iterator[ScanRow]:
    """List every received object: its sender, its state, and each PACS's response."""
    query = select(Scan).where(*filters.on_scans()).options(WITH_DELIVERIES)
    return map(ScanRow.of, iter_matching(database, filters, query, Scan.id))


def refusals(database: Database, filters: SenderFilters) -> Iterator[RefusalRow]:
    """List the associations and objects that were refused, with the caller and the reason."""
    query = select(Refusal).where(*filters.during(Refusal.first_at, Refusal.last_at))
    if filters.sender is not None:
        query = query.filter_by(ae_title=filters.sender)
    for each in iter_rows(database, query, Refusal.id):
        yield RefusalRow(
            first_at=each.first_at,
            last_at=each.last_at,
            count=each.count,
            ae_title=each.ae_title,
            address=each.address,
            status=as_hex(each.status),
            reason=each.reason,
        )
