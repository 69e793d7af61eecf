"""Tables of the audit trail."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.db.tables.base import Table


class Event(Table):
    """One event of the hash-chained audit trail. IDs have no gaps; triggers refuse changes."""

    __tablename__ = "events"

    at: Mapped[datetime] = mapped_column(index=True)
    actor: Mapped[str]
    # Plain text, not enums, so that `audit verify` can read a row that someone has altered.
    via: Mapped[str]
    place: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str]  # JSON, exactly as it was hashed
    hash: Mapped[str]

    subjects: Mapped[list["Subject"]] = relationship(order_by="Subject.first_scan")
    reason: Mapped["WithdrawalReason | None"] = relationship()

    @property
    def runs(self) -> list[tuple[int, int]]:
        """The scans that the event concerns, as (first, last) ranges of IDs."""
        return [(each.first_scan, each.last_scan) for each in self.subjects]


class Subject(Table):
    """A run of consecutive scan IDs that an event concerns. They are not foreign keys, since
    checking one would wait for the scan's row lock.
    """

    __tablename__ = "subjects"

    event_id: Mapped[int] = mapped_column(ForeignKey("events.id"), index=True)
    first_scan: Mapped[int] = mapped_column(index=True)
    last_scan: Mapped[int]


class WithdrawalReason(Table):
    """Why a scan was withdrawn. The text may name a patient, so it is kept beside the hash chain,
    where an erasure can blank it.
    """

    __tablename__ = "withdrawal_reasons"

    # None for a withdrawal from before the trail.
    event_id: Mapped[int | None] = mapped_column(ForeignKey("events.id"), index=True)
    scan_id: Mapped[int] = mapped_column(index=True)  # no foreign key, as in `Subject`
    text: Mapped[str]
