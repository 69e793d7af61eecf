"""How long results take, from a scan's arrival to a PACS."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.audit.filters import Filters
from worker.audit.records import Record
from worker.core.enums import RESULT_KINDS, UNDELIVERED, UNFINISHED, Priority
from worker.db.engine import Database
from worker.db.paging import pages
from worker.db.tables import Delivery, DeliveryResponse, Scan, UtcDateTime

_Sender = str | None  # None for all of them


class Turnaround(Record, frozen=True):
    sender: _Sender
    scans: int
    waiting: int
    median_s: float | None
    p95_s: float | None
    longest_s: float | None

    def row(self) -> list[object]:
        return ["(all)" if self.sender is None else self.sender, *super().row()[1:]]


def turnaround(database: Database, filters: Filters) -> Iterator[Turnaround]:
    """The median and the 95th percentile, from a scan's arrival until a PACS has its results."""
    seconds: dict[_Sender, array[float]] = defaultdict(lambda: array("f"))
    waiting = Counter[_Sender]()
    live = select(Scan.id).where(Scan.priority != Priority.BACKFILL, *filters.on_scans())
    for page in pages(database, live, Scan.id):
        with database.begin() as session:
            for sender, took in _durations(session, page):
                for key in (None, sender):
                    waiting[key] += took is None
                    seconds[key].extend([] if took is None else [took])
    for key in [None, *sorted(each for each in seconds if each is not None)]:
        took_s = seconds[key]
        median, p95, longest = (
            np.percentile(np.array(took_s, float), (50, 95, 100)).round(1) if took_s else [None] * 3
        )
        yield Turnaround(
            sender=key,
            scans=len(took_s),
            waiting=waiting[key],
            median_s=median,
            p95_s=p95,
            longest_s=longest,
        )


def _durations(session: Session, scan_ids: Sequence[int]) -> Iterator[tuple[str, float | None]]:
    """None for a scan that is still waiting. One that is owed to nobody is left out."""
    # A resend moves delivered_at, so that counts only where it is older than our list of answers.
    first_stored = select(func.min(DeliveryResponse.answered_at)).filter_by(
        delivery_id=Delivery.id, transaction_uid=None, error=None
    )
    stored = func.coalesce(first_stored.scalar_subquery(), Delivery.delivered_at, type_=UtcDateTime)
    owed = select(
        Delivery.scan_id, Delivery.result_id, Delivery.destination, Delivery.state, stored
    )
    owed = owed.where(Delivery.scan_id.in_(scan_ids), Delivery.kind.in_(RESULT_KINDS))
    sets: dict[int, dict[tuple[int | None, str], list[datetime | None]]] = defaultdict(dict)
    unsent = set[int]()
    for scan_id, result_id, to, sent, moment in session.execute(owed):
        sets[scan_id].setdefault((result_id, to), []).append(moment)
        unsent.update([scan_id] if sent in UNDELIVERED else [])
    scans = select(Scan.id, Scan.sender_ae_title, Scan.received_at, Scan.state)
    for scan_id, sender, received_at, state in session.execute(scans.where(Scan.id.in_(scan_ids))):
        if whole := [max(filter(None, each)) for each in sets[scan_id].values() if all(each)]:
            yield sender, (min(whole) - received_at).total_seconds()
        elif state in UNFINISHED or scan_id in unsent:
            yield sender, None
