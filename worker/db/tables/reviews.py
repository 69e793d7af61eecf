"""Tables for what reviewers have signed, and for the edits that they have not signed yet."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from worker.db.tables.base import Table


class SignedReview(Table):
    """One signature. A scan's last one applies to each analysis of it from then on."""

    __tablename__ = "reviews"

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), index=True)
    seen_result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    decision: Mapped[dict[str, Any]] = mapped_column(JSON)  # a `Decision`


class Draft(Table):
    """The unsigned edits of a scan, which one person at a time may change."""

    __tablename__ = "drafts"

    scan_id: Mapped[int] = mapped_column(ForeignKey("scans.id"), unique=True)
    editor: Mapped[str]
    started_at: Mapped[datetime]
    revision: Mapped[int]
    edits: Mapped[dict[str, Any]] = mapped_column(JSON)
