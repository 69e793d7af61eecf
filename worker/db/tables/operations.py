"""The service's other work: commitment, refusals, back-fill and heartbeats."""

from datetime import date, datetime

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.core.enums import RetrieveMethod, Role, StepKind, StepState
from worker.db.tables.base import Table


class Commitment(Table):
    """A sender's request that we commit to its objects."""

    __tablename__ = "commitments"
    __table_args__ = (Index(None, "state", "next_try_at"),)

    sender_ae_title: Mapped[str]
    sender_host: Mapped[str]
    transaction_uid: Mapped[str]
    items: Mapped[list[list[str]]] = mapped_column(JSON)  # class and instance UIDs
    requested_at: Mapped[datetime]

    state: Mapped[StepState] = mapped_column(default=StepState.PENDING)
    next_try_at: Mapped[datetime]
    reported_at: Mapped[datetime | None]
    verdicts: Mapped[list[int] | None] = mapped_column(JSON)  # as reported, for each item
    error: Mapped[str | None]


class Refusal(Table):
    """Those of one caller, for one reason, in one hour."""

    __tablename__ = "refusals"

    first_at: Mapped[datetime] = mapped_column(index=True)
    last_at: Mapped[datetime]
    count: Mapped[int]
    ae_title: Mapped[str]
    address: Mapped[str]
    reason: Mapped[str]
    status: Mapped[int | None]


class Backfill(Table):
    __tablename__ = "backfills"

    created_at: Mapped[datetime]
    pacs: Mapped[str]  # a destination's name
    method: Mapped[RetrieveMethod]
    since: Mapped[date | None]
    until: Mapped[date | None]


class BackfillStep(Table):
    """A day or a patient to search for, or a study to fetch."""

    __tablename__ = "backfill_steps"
    __table_args__ = (
        UniqueConstraint("backfill_id", "kind", "key"),
        Index(None, "state", "kind", "id"),
    )

    backfill_id: Mapped[int] = mapped_column(ForeignKey("backfills.id"))
    kind: Mapped[StepKind]
    key: Mapped[str]
    label: Mapped[str]  # for messages, where a patient's ID may not stand

    state: Mapped[StepState] = mapped_column(default=StepState.PENDING)
    tries: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[datetime]
    found: Mapped[int | None]  # studies, or objects
    error: Mapped[str | None]

    backfill: Mapped[Backfill] = relationship()


class Heartbeat(Table):
    __tablename__ = "heartbeats"

    role: Mapped[Role]
    host: Mapped[str]
    pid: Mapped[int]
    seen_at: Mapped[datetime]
