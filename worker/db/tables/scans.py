"""Tables for scans and what follows from them: attempts, results, comparisons, deliveries."""

from collections.abc import Collection
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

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
from sqlalchemy.ext.hybrid import hybrid_method, hybrid_property
from sqlalchemy.orm import Mapped, column_property, mapped_column, relationship

from ai.comparison.inter_eye import Verdict
from ai.core.anatomy import Eye, Layer
from ai.core.codes import ReasonCode
from ai.core.findings import MsOutcome, Outcome, Quantity
from ai.core.volume import GeometrySignature
from dicom_io.core.sop_classes import TOMOGRAM
from worker.core.enums import (
    UNFINISHED,
    AnalysisKind,
    DeliveryState,
    IdentityDoubt,
    ObjectKind,
    Priority,
    ReviewPolicy,
    ScanState,
    Split,
)
from worker.db.tables.base import Table
from worker.db.tables.patients import PatientRecord

if TYPE_CHECKING:  # these load pydicom, which `status` and an audit look-up do without
    from dicom_io.reading.acquisition import Acquisition
    from dicom_io.reading.demographics import Demographics

_OUT_OF_USE = (ScanState.WITHDRAWN, ScanState.ERASED)
_ROUTINE = text(f"{Priority.ROUTINE:d}")
# Sorted by code point, so that a prefix search is an index range.
_BY_CODE_POINT = Text().with_variant(Text(collation="C"), "postgresql")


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
    """One DICOM object that the listener accepted, of any SOP class, and its analysis state."""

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
    report_retina: Mapped[bool] = mapped_column(server_default=true())
    path: Mapped[str]
    sha256: Mapped[str]
    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str]
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    study_date: Mapped[str]  # verbatim from the header; `study_day` is its parsed value
    study_day: Mapped[date | None]
    accession_number: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    patient_id_issuer: Mapped[str]
    patient_name: Mapped[str]
    # What the console's search compares: see `search_keys` and `id_key`.
    name_key: Mapped[str | None] = mapped_column(_BY_CODE_POINT, index=True)
    ideographic_key: Mapped[str | None] = mapped_column(_BY_CODE_POINT, index=True)
    phonetic_key: Mapped[str | None] = mapped_column(_BY_CODE_POINT, index=True)
    patient_id_key: Mapped[str | None] = mapped_column(index=True)
    accession_key: Mapped[str | None] = mapped_column(index=True)
    birth_date: Mapped[date | None]
    sex: Mapped[str] = mapped_column(server_default="")
    manufacturer: Mapped[str]
    model_name: Mapped[str]
    # The earlier scan that has the same SOP Instance UID but other content.
    conflicts_with: Mapped[int | None] = mapped_column(ForeignKey("scans.id"))
    acquisition: Mapped[dict[str, Any] | None] = mapped_column(JSON)  # set if it passes quality

    record_id: Mapped[int] = mapped_column(ForeignKey("patients.id"), index=True)
    doubt: Mapped[IdentityDoubt | None] = mapped_column(index=True)
    confirmed: Mapped[bool] = mapped_column(server_default=false())  # a correction set its record
    merged: Mapped[bool] = mapped_column(server_default=false())  # from a record that was given up
    moved: Mapped[bool] = mapped_column(server_default=false())  # its patient is not the header's
    corrected_eye: Mapped[Eye | None]
    # The device's corrected copy. It is no foreign key, since it may point to a later row.
    replaced_by: Mapped[int | None] = mapped_column(index=True)
    amends_history: Mapped[bool] = mapped_column(server_default=false())  # reissue later visits
    split: Mapped[Split | None]  # its side in every exported training set, once it has been in one

    route: Mapped[str | None]
    destinations: Mapped[list[str] | None] = mapped_column(JSON)  # None means all
    analyze: Mapped[bool] = mapped_column(server_default=true())
    review: Mapped[ReviewPolicy] = mapped_column(server_default=ReviewPolicy.NONE)
    priority: Mapped[int] = mapped_column(server_default=_ROUTINE)
    from_archive: Mapped[bool] = mapped_column(server_default=false())  # a PACS holds a copy
    deleted_at: Mapped[datetime | None]  # when retention or an erasure deleted its files
    fingerprint: Mapped[str | None]  # a content hash taken at deletion, to recognize a resend
    pixel_fingerprint: Mapped[str | None]  # the same, of the uncompressed pixels alone
    returned_at: Mapped[datetime | None]  # when it was received again after that deletion

    state: Mapped[ScanState]
    reason: Mapped[str | None]
    reason_code: Mapped[ReasonCode | None] = mapped_column(index=True)
    requeued_at: Mapped[datetime | None]
    attempt: Mapped[int] = mapped_column(default=0)  # fencing token: only its holder may write
    attempts_left: Mapped[int]
    lease_until: Mapped[datetime | None]
    hints: Mapped[int] = mapped_column(default=0)  # Celery messages sent since it was last queued
    next_hint_at: Mapped[datetime]  # when the dispatcher may send the next one

    if TYPE_CHECKING:
        is_held: Mapped[bool]  # its result waits to be signed; defined below `Result`

    record: Mapped[PatientRecord] = relationship(viewonly=True)
    deliveries: Mapped[list["Delivery"]] = relationship(order_by="Delivery.id")
    results: Mapped[list["Result"]] = relationship(order_by="Result.id", viewonly=True)

    @property
    def demographics(self) -> "Demographics":
        """The patient that the header states, or that the scan was moved to."""
        from dicom_io.reading.demographics import Demographics

        return Demographics(
            patient_id=self.patient_id,
            issuer=self.patient_id_issuer,
            name=self.patient_name,
            birth_date=self.birth_date,
            sex=self.sex,
        )

    @hybrid_property
    def is_evidence(self) -> bool:
        """Whether the scan is a tomogram in use, and so counts in telling patients apart."""
        in_use = self.conflicts_with is None and self.state not in _OUT_OF_USE
        return in_use and self.sop_class_uid == TOMOGRAM

    @is_evidence.inplace.expression
    @classmethod
    def _is_evidence(cls) -> ColumnElement[bool]:
        in_use = cls.conflicts_with.is_(None) & cls.state.not_in(_OUT_OF_USE)
        return in_use & (cls.sop_class_uid == TOMOGRAM)

    @property
    def analyses(self) -> frozenset[AnalysisKind]:
        """What its route or its sender asks the reports to show."""
        wanted = {AnalysisKind.RETINA: self.report_retina, AnalysisKind.MS: self.report_ms}
        return frozenset(kind for kind, is_wanted in wanted.items() if is_wanted)

    @property
    def owes_deliveries(self) -> bool:
        """Whether more deliveries are yet to be queued, after an analysis or a signature."""
        return self.state in UNFINISHED or self.is_held

    @property
    def current_result(self) -> "Result | None":
        """The one result, if any, that has been neither replaced nor withdrawn."""
        return next((each for each in self.results if each.is_current), None)

    @classmethod
    def has_current_result(cls, *conditions: ColumnElement[bool]) -> Exists:
        """SQL condition: the scan has a current result that meets `conditions`."""
        current = select(Result.id).where(Result.scan_id == cls.id, Result.is_current)
        return current.where(*conditions).correlate(cls).exists()

    @classmethod
    def waiting_since(cls) -> ColumnElement[datetime]:
        """SQL expression: when the scan was last requeued, or else when it was received."""
        return func.coalesce(cls.requeued_at, cls.received_at)


class Attempt(Table):
    """One worker's attempt at analysing a scan."""

    __tablename__ = "attempts"
    __table_args__ = (UniqueConstraint("scan_id", "number"),)

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"))
    number: Mapped[int]
    worker: Mapped[str]
    task: Mapped[str | None]  # the Celery task ID, to find the attempt if its process dies
    started_at: Mapped[datetime]
    ended_at: Mapped[datetime | None]
    error: Mapped[str | None]


class Result(Versioned, Table):
    """The outcome and findings of one analysis of a scan, with their provenance."""

    __tablename__ = "results"
    __table_args__ = (
        UniqueConstraint("scan_id", "attempt"),
        Index(None, "review_rank", "id"),
        Index(None, "held", "superseded"),
    )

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
    files: Mapped[dict[str, str] | None] = mapped_column(JSON)  # paths in the spool, by kind
    geometry: Mapped[GeometrySignature | None]  # None if no later object can change the result
    pattern: Mapped[bytes | None] = mapped_column(deferred=True)  # a `VesselPattern`
    # To be replaced only for what its reports show. Even if superseded, its numbers feed trends.
    reissuing: Mapped[bool] = mapped_column(server_default=false())
    held: Mapped[bool] = mapped_column(server_default=false())  # not sent, as it is not signed
    review_rank: Mapped[int | None]  # its place in the review list, while it is on it
    review_id: Mapped[int | None]  # the signature whose edits it was made with
    automatic: Mapped[dict[str, Any] | None] = mapped_column(
        JSON(none_as_null=True)
    )  # without them

    scan: Mapped[Scan] = relationship()
    measurements: Mapped[list["Measurement"]] = relationship()
    comparisons: Mapped[list["Comparison"]] = relationship(
        primaryjoin="or_(Result.id == Comparison.right_result_id, "
        "Result.id == Comparison.left_result_id)",
        viewonly=True,
    )

    @property
    def _stored_acquisition(self) -> dict[str, Any]:
        """Before revision 0006 the scan held the acquisition, if it passed quality."""
        return (self.particulars or {}).get("acquisition") or self.scan.acquisition or {}

    @property
    def acquisition(self) -> "Acquisition | None":
        """How the cube was acquired."""
        from dicom_io.reading.acquisition import Acquisition

        return Acquisition.model_validate(stored) if (stored := self._stored_acquisition) else None

    @property
    def taken(self) -> datetime | None:
        """The acquisition's `taken`, which is far quicker to read alone."""
        stated = self._stored_acquisition.get("taken")
        return datetime.fromisoformat(stated) if stated else None

    @classmethod
    def feeds_trends(cls) -> ColumnElement[bool]:
        """SQL condition: a segmenter made the result, and its numbers stand."""
        return (cls.is_current | cls.reissuing) & cls.segmenter_sha256.is_not(None)

    @classmethod
    def awaits_signature(cls) -> ColumnElement[bool]:
        """SQL condition: the result is held. It compares with values, so as to use the index."""
        return (cls.held == true()) & (cls.superseded == false())

    @property
    def current_comparison(self) -> "Comparison | None":
        """The comparison with the fellow eye, unless either eye has a later scan or result."""
        return next((each for each in self.comparisons if each.is_current), None)


Scan.is_held = column_property(
    (Scan.review != ReviewPolicy.NONE) & Scan.has_current_result(Result.held.is_(True))
)


class Measurement(Table):
    """One number from a result's findings, as a row that SQL can query."""

    __tablename__ = "measurements"
    __table_args__ = (UniqueConstraint("result_id", "quantity", "structure", "zone"),)

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    quantity: Mapped[Quantity]
    structure: Mapped[str]
    zone: Mapped[str]
    value: Mapped[float]
    unit: Mapped[str]


class Comparison(Versioned, Table):
    """A visit's inter-eye comparison. Its SR is delivered with the result that made the pair."""

    __tablename__ = "comparisons"
    __table_args__ = (UniqueConstraint("right_result_id", "left_result_id"),)

    right_result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    left_result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    created_at: Mapped[datetime]
    measure: Mapped[str] = mapped_column(server_default=Layer.GCIPL)  # or pRNFL, of two rings
    verdict: Mapped[Verdict]
    difference_um: Mapped[float | None]
    findings: Mapped[dict[str, Any]] = mapped_column(JSON)
    report: Mapped[dict[str, str]] = mapped_column(JSON)  # the SR's UIDs

    right: Mapped[Result] = relationship(foreign_keys=right_result_id)
    left: Mapped[Result] = relationship(foreign_keys=left_result_id)

    @classmethod
    def of(cls, result_ids: Collection[int] | Select[int]) -> ColumnElement[bool]:
        """SQL condition: either eye's result is among `result_ids`."""
        # A UNION, since for an OR of two subqueries PostgreSQL would read every row.
        sides = (cls.right_result_id, cls.left_result_id)
        by_side = (select(cls.id).where(each.in_(result_ids)).correlate(None) for each in sides)
        return cls.id.in_(union(*by_side))


class Delivery(Table):
    """An outbox entry: one file to send to one destination, and the state of its sending."""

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
    # A result object's identifying attributes, saved when its file is deleted so that a Rejection
    # Note can still refer to it.
    identity: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    rejected: Mapped[bool] = mapped_column(server_default=false())  # withdrawn by us
    rejected_for: Mapped[int | None] = mapped_column(index=True)  # the scan that caused that

    state: Mapped[DeliveryState] = mapped_column(default=DeliveryState.PENDING)
    queued_at: Mapped[datetime]  # the start of its wait, which the alarm goes by
    retried_at: Mapped[datetime | None]  # an administrator's retry, which restarts `retry_days`
    tries: Mapped[int] = mapped_column(default=0)
    turned_away: Mapped[int] = mapped_column(server_default=text("0"))  # tries known to have failed
    next_try_at: Mapped[datetime]
    delivered_at: Mapped[datetime | None]
    status: Mapped[int | None]  # of the last C-STORE
    error: Mapped[str | None]

    answers: Mapped[list["DeliveryResponse"]] = relationship(order_by="DeliveryResponse.id")

    @classmethod
    def of_source(cls, scan_id: SQLColumnExpression[int], *states: DeliveryState) -> Exists:
        """SQL condition: a delivery of that scan's source object is in one of `states`."""
        is_source = (cls.scan_id == scan_id) & (cls.kind == ObjectKind.SOURCE)
        return select(cls.id).where(is_source, cls.state.in_(states)).exists()

    @hybrid_property
    def tried_since(self) -> datetime:
        """The time from which `retry_days` counts."""
        return self.retried_at or self.queued_at

    @tried_since.inplace.expression
    @classmethod
    def _tried_since(cls) -> ColumnElement[datetime]:
        return func.coalesce(cls.retried_at, cls.queued_at)

    @hybrid_method
    def may_have_arrived(self) -> bool:
        """Whether the destination may hold the file. An unanswered try may have arrived."""
        return self.tries > self.turned_away


class DeliveryResponse(Table):
    """A destination's response to one delivery attempt or one storage commitment request."""

    __tablename__ = "answers"

    delivery_id: Mapped[int] = mapped_column(ForeignKey("deliveries.id"), index=True)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)  # storage commitment only
    asked_at: Mapped[datetime]
    answered_at: Mapped[datetime | None]
    status: Mapped[int | None]
    error: Mapped[str | None]
