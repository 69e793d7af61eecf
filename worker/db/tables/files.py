"""Tables for the integrity of the spool's files. A source's hash is in its scan's row."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from worker.db.tables.base import Table


class ResultFile(Table):
    """The SHA-256 of a file that octopacs made."""

    __tablename__ = "result_files"

    path: Mapped[str] = mapped_column(unique=True)
    sha256: Mapped[str]


class Damage(Table):
    """A recorded file that was missing or had the wrong hash when it was last checked."""

    __tablename__ = "damage"

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), index=True)
    path: Mapped[str] = mapped_column(unique=True)
    found_at: Mapped[datetime]
