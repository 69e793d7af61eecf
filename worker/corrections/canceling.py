"""Stop trying to deliver to one destination."""

from worker.corrections.selection import Selection
from worker.db.engine import Database
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.trail.actions import Action
from worker.trail.writing import note


def cancel(database: Database, chosen: Selection, to: str) -> int:
    chosen.check(database)
    with database.begin() as session:
        if scans := outbox.cancel(session, chosen.deliveries() & (Delivery.destination == to)):
            note(session, Action.CANCEL, scans, to=to, objects=len(scans))
    return len(scans)
