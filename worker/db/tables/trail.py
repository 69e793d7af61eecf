"""The trail of who did what."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from worker.db.tables.base import Table


class Event(Table):
    """A link of the trail. Its number is the one before it, plus one. Triggers refuse changes."""

    __tablename__ = "events"

    at: Mapped[datetime] = mapped_column(index=True)
    actor: Mapped[str]
    # Plain text, not enums, so that `audit verify` can read a row that someone has altered.
    via: Mapped[str]
    place: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str]  # JSON, as the very text that was hashed
    hash: Mapped[str]

    subjects: Mapped[list["Subject"]] = relationship(order_by="Subject.first_scan")

    @property
    def runs(self) -> list[tuple[int, int]]:
        return [(each.first_scan, each.last_scan) for each in self.subjects]


class Subject(Table):
    """Consecutive scans that an event is about. A foreign key would wait for their row locks."""

    __tablename__ = "subjects"

    event_id: Mapped[int] = mapped_column(ForeignKey("events.id"), index=True)
    first_scan: Mapped[int] = mapped_column(index=True)
    last_scan: Mapped[int]
