"""Throttle back-fills, so that live scans keep the workers and enough free disk."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from worker.core.enums import DeliveryState, Priority, ScanState
from worker.db.tables import Delivery, Scan
from worker.settings.model import Settings
from worker.storage.spool import Spool

_MAX_QUEUED, _MAX_UNSENT = 4, 200


def reason_to_wait(session: Session, settings: Settings, spool: Spool) -> str | None:
    """Return why back-fills must pause now, as words to follow "It waits while", or None."""
    queued = select(Scan.priority).filter_by(state=ScanState.QUEUED).order_by(Scan.priority)
    head = session.scalars(queued.limit(_MAX_QUEUED)).all()
    if len(head) == _MAX_QUEUED or any(each != Priority.BACKFILL for each in head):
        return "scans are queued for analysis"
    unsent = select(Delivery.id).filter_by(state=DeliveryState.PENDING, priority=Priority.BACKFILL)
    unsent = unsent.where(Delivery.destination.in_(each.name for each in settings.destinations))
    count = select(func.count()).select_from(unsent.limit(_MAX_UNSENT).subquery())
    if session.scalar(count) == _MAX_UNSENT:
        return f"{_MAX_UNSENT} of its objects are undelivered"
    if spool.free_mb() < settings.listener.low_mb:
        return "the disk is nearly full"
    return None
