"""A scan, and all that comes of it."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    ColumnElement,
    Exists,
    ForeignKey,
    Index,
    Select,
    SQLColumnExpression,
    Text,
    UniqueConstraint,
    false,
    func,
    select,
    text,
    true,
    union,
)
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ai.comparison.inter_eye import Verdict
from ai.core.anatomy import Eye
from ai.core.codes import ReasonCode
from ai.core.findings import MsOutcome, Outcome, Quantity
from ai.core.volume import GeometrySignature
from worker.core.enums import DeliveryState, ObjectKind, Priority, ScanState
from worker.db.tables.base import Table

_ROUTINE = text(f"{Priority.ROUTINE:d}")
_BY_CODE_POINT = Text().with_variant(Text(collation="C"), "postgresql")  # so a prefix is a range


class Versioned:
    """A row that is never overwritten: a later one, or a withdrawal, supersedes it."""

    superseded: Mapped[bool] = mapped_column(default=False)

    @hybrid_property
    def is_current(self) -> bool:
        return not self.superseded

    @is_current.inplace.expression
    @classmethod
    def _is_current(cls) -> ColumnElement[bool]:
        return ~cls.superseded


class Scan(Table):
    """One object that we accepted, whatever its kind."""

    __tablename__ = "scans"
    __table_args__ = (
        UniqueConstraint("sop_instance_uid", "sha256"),
        Index(None, "state", "priority", "id"),
        Index(None, "deleted_at", "id"),
    )

    received_at: Mapped[datetime] = mapped_column(index=True)
    sender_ae_title: Mapped[str]
    sender_address: Mapped[str]
    report_ms: Mapped[bool]
    path: Mapped[str]
    sha256: Mapped[str]
    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str]
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    study_date: Mapped[str]  # as it was written
    study_day: Mapped[date | None]
    accession_number: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_id_issuer: Mapped[str]
    patient_name: Mapped[str]
    name_key: Mapped[str | None] = mapped_column(_BY_CODE_POINT, index=True)
    manufacturer: Mapped[str]
    model_name: Mapped[str]
    conflicts_with: Mapped[int | None] = mapped_column(ForeignKey("scans.id"))
    acquisition: Mapped[dict[str, Any] | None] = mapped_column(JSON)  # once it has passed quality

    route: Mapped[str | None]
    destinations: Mapped[list[str] | None] = mapped_column(JSON)  # None for all of them
    analyze: Mapped[bool] = mapped_column(server_default=true())
    priority: Mapped[int] = mapped_column(server_default=_ROUTINE)
    from_archive: Mapped[bool] = mapped_column(server_default=false())  # which keeps its own copy
    deleted_at: Mapped[datetime | None]  # its files, by retention
    fingerprint: Mapped[str | None]  # of its content, taken just before
    returned_at: Mapped[datetime | None]  # sent again after that

    state: Mapped[ScanState]
    reason: Mapped[str | None]
    reason_code: Mapped[ReasonCode | None]
    requeued_at: Mapped[datetime | None]
    attempt: Mapped[int] = mapped_column(default=0)  # the fence: only its holder may write
    attempts_left: Mapped[int]
    lease_until: Mapped[datetime | None]
    hints: Mapped[int] = mapped_column(default=0)  # messages published since it was last queued
    next_hint_at: Mapped[datetime]

    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.id")
    results: Mapped[list["Result"]] = relationship(order_by="Result.id", viewonly=True)

    @property
    def current_result(self) -> "Result | None":
        """The one result, if any, that has been neither replaced nor withdrawn."""
        return next((each for each in self.results if each.is_current), None)

    @classmethod
    def has_current_result(cls, *conditions: ColumnElement[bool]) -> Exists:
        """Whether the scan has a current result, which meets these conditions."""
        current = select(Result.id).where(Result.scan_id == cls.id, Result.is_current)
        return current.where(*conditions).correlate(cls).exists()

    @classmethod
    def waiting_since(cls) -> ColumnElement[datetime]:
        return func.coalesce(cls.requeued_at, cls.received_at)


class Attempt(Table):
    __tablename__ = "attempts"
    __table_args__ = (UniqueConstraint("scan_id", "number"),)

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"))
    number: Mapped[int]
    worker: Mapped[str]
    task: Mapped[str | None]  # Celery's, by which a worker names a process that it has lost
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]
    error: Mapped[str | None]


class Result(Versioned, Table):
    __tablename__ = "results"
    __table_args__ = (UniqueConstraint("scan_id", "attempt"),)

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"))
    attempt: Mapped[int]
    created_at: Mapped[datetime]
    outcome: Mapped[Outcome]
    eye: Mapped[Eye | None]
    quality_passed: Mapped[bool]
    ms_outcome: Mapped[MsOutcome]
    segmenter_sha256: Mapped[str | None]
    classifier_sha256: Mapped[str | None]
    software_version: Mapped[str]
    # These three are None in a result from before revision 0006, unless its input is certain.
    input_sha256: Mapped[str | None]
    settings: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    particulars: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    findings: Mapped[dict[str, Any]] = mapped_column(JSON)
    files: Mapped[dict[str, str] | None] = mapped_column(JSON)  # in the spool, by kind
    geometry: Mapped[GeometrySignature | None]  # None if no later object can change the result

    scan: Mapped[Scan] = relationship()
    measurements: Mapped[list["Measurement"]] = relationship()
    comparisons: Mapped[list["Comparison"]] = relationship(
        primaryjoin="or_(Result.id == Comparison.right_result_id, "
        "Result.id == Comparison.left_result_id)",
        viewonly=True,
    )

    @property
    def current_comparison(self) -> "Comparison | None":
        """The comparison with the fellow eye, unless either eye has a later scan or result."""
        return next((each for each in self.comparisons if each.is_current), None)


class Measurement(Table):
    __tablename__ = "measurements"
    __table_args__ = (UniqueConstraint("result_id", "quantity", "structure", "zone"),)

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    quantity: Mapped[Quantity]
    structure: Mapped[str]
    zone: Mapped[str]
    value: Mapped[float]
    unit: Mapped[str]


class Comparison(Versioned, Table):
    """Of a visit's two eyes. Its report is delivered with the result that completed the pair."""

    __tablename__ = "comparisons"
    __table_args__ = (UniqueConstraint("right_result_id", "left_result_id"),)

    right_result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    left_result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    created_at: Mapped[datetime]
    verdict: Mapped[Verdict]
    difference_um: Mapped[float | None]
    findings: Mapped[dict[str, Any]] = mapped_column(JSON)
    report: Mapped[dict[str, str]] = mapped_column(JSON)  # its UIDs

    right: Mapped[Result] = relationship(foreign_keys=right_result_id)
    left: Mapped[Result] = relationship(foreign_keys=left_result_id)

    @classmethod
    def of(cls, result_ids: Collection[int] | Select[int]) -> ColumnElement[bool]:
        """Whether either eye's result is among them."""
        # For an OR of two subqueries, PostgreSQL would read every row.
        sides = (cls.right_result_id, cls.left_result_id)
        found = (select(cls.id).where(each.in_(result_ids)).correlate(None) for each in sides)
        return cls.id.in_(union(*found))


class Neuritis(Table):
    """An episode of optic neuritis, after which an eye's baseline starts again."""

    __tablename__ = "neuritis"
    __table_args__ = (UniqueConstraint("patient_id", "patient_id_issuer", "eye", "onset"),)

    patient_id: Mapped[str]
    patient_id_issuer: Mapped[str]
    eye: Mapped[Eye]
    onset: Mapped[date]
    recorded_at: Mapped[datetime]


class Delivery(Table):
    """One file owed to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("path", "destination"),
        Index(None, "destination", "state", "priority", "next_try_at", "id"),
        Index(None, "state", "scan_id"),
    )

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), index=True)
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))  # None for the source
    destination: Mapped[str]
    kind: Mapped[ObjectKind]
    sop_instance_uid: Mapped[str]
    path: Mapped[str]
    priority: Mapped[int] = mapped_column(server_default=_ROUTINE)
    # Of one of our own objects, once its file is deleted: it can still be withdrawn.
    identity: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    rejected: Mapped[bool] = mapped_column(server_default=false())  # it was taken back

    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    queued_at: Mapped[datetime]
    tries: Mapped[int] = mapped_column(default=0)
    turned_away: Mapped[int] = mapped_column(server_default=text("0"))  # surely did not arrive
    next_try_at: Mapped[datetime]
    delivered_at: Mapped[datetime | None]
    status: Mapped[int | None]  # of the last C-STORE
    error: Mapped[str | None]

    answers: Mapped[list["DeliveryResponse"]] = relationship(order_by="DeliveryResponse.id")

    @classmethod
    def of_source(cls, scan_id: SQLColumnExpression[int], *states: DeliveryState) -> Exists:
        """Whether a delivery of that scan's source is in one of these states."""
        is_source = (cls.scan_id == scan_id) & (cls.kind == ObjectKind.SOURCE)
        return select(cls.id).where(is_source, cls.state.in_(states)).exists()

    @classmethod
    def may_be_held(cls) -> ColumnElement[bool]:
        """A try that was never answered may still have arrived."""
        return cls.tries > cls.turned_away


class DeliveryResponse(Table):
    """To one try at a delivery, or to one request for commitment to it."""

    __tablename__ = "answers"

    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), index=True)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)  # of a request for commitment
    asked_at: Mapped[datetime]
    answered_at: Mapped[datetime | None]
    status: Mapped[int | None]
    error: Mapped[str | None]
