"""Try again now, whatever was waiting or had been given up."""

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
class Retried:
    scans: int  # to analyse
    objects: int  # to deliver


def retry(database: Database, chosen: Selection) -> Retried:
    chosen.check(database)
    with database.begin() as session:
        queued = retry_failed(session, *chosen.conditions())
        return Retried(queued, retry_undelivered(session, chosen.deliveries()))


def cancel(database: Database, chosen: Selection, to: str) -> int:
    chosen.check(database)
    with database.begin() as session:
        if scans := outbox.cancel(session, chosen.deliveries() & (Delivery.destination == to)):
            record_event(session, Action.CANCEL, scans, to=to, objects=len(scans))
    return len(scans)
