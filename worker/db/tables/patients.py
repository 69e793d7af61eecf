"""Tables for patient records, their corrections, and what keeps an eye's history comparable."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Any

from sqlalchemy import JSON, ColumnElement, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ai.core.anatomy import Eye
from ai.core.eye_match import EyeMatch
from worker.core.enums import CorrectionKind, StepState
from worker.db.tables.base import Table


class PatientRecord(Table):
    """One person. Each scan belongs to one record, and only a record's scans are compared."""

    __tablename__ = "patients"

    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    ordinal: Mapped[int]  # how many records had this ID and issuer before


class Correction(Table):
    """An administrator's change to whose a scan is, or to its eye, with what it replaced."""

    __tablename__ = "corrections"

    kind: Mapped[CorrectionKind]
    made_at: Mapped[datetime]
    made_by: Mapped[str]
    reason: Mapped[str]
    scans: Mapped[list[int]] = mapped_column(JSON)
    before: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))  # None if erased
    undone_at: Mapped[datetime | None]
    undone_by: Mapped[str | None]
    undo_reason: Mapped[str | None]


class Neuritis(Table):
    """An episode of optic neuritis, after which an eye's baseline starts again."""

    __tablename__ = "neuritis"

    record_id: Mapped[int] = mapped_column(ForeignKey("patients.id"), index=True)
    eye: Mapped[Eye]
    onset: Mapped[date]
    recorded_at: Mapped[datetime]

    record: Mapped[PatientRecord] = relationship()


class VesselMatch(Table):
    """Whether two scans show the same vessels. An unsure match has no row."""

    __tablename__ = "vessel_matches"
    __table_args__ = (UniqueConstraint("scan_id", "other_id"),)

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"))  # the lower of the two
    other_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), index=True)
    verdict: Mapped[EyeMatch] = mapped_column(index=True)

    @property
    def pair(self) -> frozenset[int]:
        return frozenset({self.scan_id, self.other_id})

    @classmethod
    def of(cls, scan_ids: Collection[int]) -> ColumnElement[bool]:
        """SQL condition: either scan is among `scan_ids`."""
        return cls.scan_id.in_(scan_ids) | cls.other_id.in_(scan_ids)


class Remeasurement(Table):
    """A result's scan as another segmenter measures it. It feeds trends, and is sent nowhere."""

    __tablename__ = "remeasurements"
    __table_args__ = (UniqueConstraint("result_id", "basis"),)

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    basis: Mapped[str]  # see `MeasuredScan.basis`
    created_at: Mapped[datetime]
    software_version: Mapped[str]
    findings: Mapped[dict[str, Any]] = mapped_column(JSON)
    pattern: Mapped[bytes | None]


class Recall(Table):
    """A request to fetch a scan's study back from a PACS, after retention has deleted it."""

    __tablename__ = "recalls"
    __table_args__ = (Index(None, "state", "next_try_at"),)

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), index=True)
    # The scan whose trend waits for it. If None, the recalled scan itself is then analysed again.
    waiting_id: Mapped[int | None] = mapped_column(ForeignKey("scans.id"))
    requested_at: Mapped[datetime]

    state: Mapped[StepState] = mapped_column(default=StepState.PENDING)
    tries: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[datetime]
    error: Mapped[str | None]
