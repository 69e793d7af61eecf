"""Retry failed analyses and undelivered objects at once, or cancel deliveries."""

from dataclasses import dataclass

from worker.admin.selection import Selection
from worker.db.engine import Database
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.delivery.outbox import retry_undelivered
from worker.queue.claims import retry_failed
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass(frozen=True)
class RetryCounts:
    scans: int  # queued for analysis
    objects: int  # queued for delivery


def retry(database: Database, selection: Selection) -> RetryCounts:
    """Queue the selected scans that ran out of attempts, and all their undelivered objects."""
    selection.check(database)
    with database.begin() as session:
        queued = retry_failed(session, *selection.conditions())
        return RetryCounts(queued, retry_undelivered(session, selection.deliveries()))


def cancel(database: Database, selection: Selection, to: str) -> int:
    """Cancel the selected scans' undelivered objects for one destination. Return how many."""
    selection.check(database)
    with database.begin() as session:
        if scans := outbox.cancel(session, selection.deliveries() & (Delivery.destination == to)):
            record_event(session, Action.CANCEL, scans, to=to, objects=len(scans))
    return len(scans)
