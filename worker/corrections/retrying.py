"""Try again now, whatever was waiting or had been given up."""

from dataclasses import dataclass

from worker.corrections.selection import Selection
from worker.db.engine import Database
from worker.delivery.outbox import retry_undelivered
from worker.jobs.claims import retry_failed


@dataclass(frozen=True)
class Retried:
    scans: int  # to analyse
    objects: int  # to deliver


def retry(database: Database, chosen: Selection) -> Retried:
    chosen.check(database)
    with database.begin() as session:
        queued = retry_failed(session, *chosen.conditions())
        return Retried(queued, retry_undelivered(session, chosen.deliveries()))
