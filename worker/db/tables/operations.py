"""Tables for storage commitment, refused callers, back-fills and heartbeats."""

from datetime import date, datetime

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.core.enums import RetrieveMethod, Role, StepKind, StepState
from worker.db.tables.base import Table


class Commitment(Table):
    """A sender's storage commitment request, and the state of our report on it."""

    __tablename__ = "commitments"
    __table_args__ = (Index(None, "state", "next_try_at"),)

    sender_ae_title: Mapped[str]
    sender_host: Mapped[str]
    transaction_uid: Mapped[str]
    items: Mapped[list[list[str]]] = mapped_column(JSON)  # SOP Class and Instance UIDs
    requested_at: Mapped[datetime]

    state: Mapped[StepState] = mapped_column(default=StepState.PENDING)
    next_try_at: Mapped[datetime]
    reported_at: Mapped[datetime | None]
    verdicts: Mapped[list[int] | None] = mapped_column(JSON)  # the status reported for each item
    error: Mapped[str | None]


class Refusal(Table):
    """A count of the refusals of one caller, for one reason, in one hour."""

    __tablename__ = "refusals"

    first_at: Mapped[datetime] = mapped_column(index=True)
    last_at: Mapped[datetime]
    count: Mapped[int]
    ae_title: Mapped[str]
    address: Mapped[str]
    reason: Mapped[str]
    status: Mapped[int | None]


class Backfill(Table):
    """A job that fetches earlier scans from a PACS. Its work is in `BackfillStep` rows."""

    __tablename__ = "backfills"

    created_at: Mapped[datetime]
    pacs: Mapped[str]  # a destination's name
    method: Mapped[RetrieveMethod]
    since: Mapped[date | None]
    until: Mapped[date | None]


class BackfillStep(Table):
    """One step of a back-fill: a day or a patient to search for, or a study to fetch."""

    __tablename__ = "backfill_steps"
    __table_args__ = (
        UniqueConstraint("backfill_id", "kind", "key"),
        Index(None, "state", "kind", "id"),
    )

    backfill_id: Mapped[int] = mapped_column(ForeignKey("backfills.id"))
    kind: Mapped[StepKind]
    key: Mapped[str]
    label: Mapped[str]  # names the step in messages, since `key` may be a patient ID

    state: Mapped[StepState] = mapped_column(default=StepState.PENDING)
    tries: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[datetime]
    found: Mapped[int | None]  # how many studies a search found, or objects a fetch found
    error: Mapped[str | None]

    backfill: Mapped[Backfill] = relationship()


class Heartbeat(Table):
    """When one process of the service was last seen alive."""

    __tablename__ = "heartbeats"

    role: Mapped[Role]
    host: Mapped[str]
    pid: Mapped[int]
    seen_at: Mapped[datetime]
