"""Publish a Celery message (a hint) for each scan at the head of the queue in the database.

The listener never touches the broker, so a broker that is down delays analysis and nothing else.
"""

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import select, update

from worker.core.enums import ScanState
from worker.db.engine import Database, now
from worker.db.tables import Scan
from worker.queue.claims import is_ready

_MAX_PUBLISHED = 32  # only the head of the queue is in the broker, however long the backlog
_MAX_DOUBLINGS = 4


def dispatch(database: Database, publish: Callable[[int], None], lease: timedelta) -> None:
    """Publish the most urgent queued scans that are due, and schedule each message's repeat."""
    with database.begin() as session:
        moment = now(session)
        queued = select(Scan.id, Scan.hints, Scan.next_hint_at).filter_by(state=ScanState.QUEUED)
        ready = queued.where(is_ready(moment)).order_by(Scan.priority, Scan.id)
        head = session.execute(ready.limit(_MAX_PUBLISHED)).all()
    for scan_id, hints, due in head:
        if due > moment:
            continue
        publish(scan_id)
        # Any broker can lose a message, so it is repeated until the scan is claimed.
        wait = lease / 3 * (1 << min(hints, _MAX_DOUBLINGS))
        with database.begin() as session:
            # Change nothing if a worker has already used the message and asked for another.
            waiting = update(Scan).filter_by(id=scan_id, state=ScanState.QUEUED, next_hint_at=due)
            session.execute(waiting.values(hints=hints + 1, next_hint_at=moment + wait))
