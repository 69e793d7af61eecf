"""Turn queued rows into Celery messages, and take back the scans of dead workers.

The listener never touches the broker, so a broker that is down delays analysis and nothing else.
"""

import logging
from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import select, update

from worker.db.engine import Database, now
from worker.db.states import ScanState
from worker.db.tables import Scan
from worker.jobs.claims import expire_leases

logger = logging.getLogger(__name__)

_MOST_HINTED = 32  # only the head of the queue is in the broker, however long the backlog
_FIRST_REPEAT_S, _LONGEST_REPEAT_S = 20, 300


def dispatch(database: Database, publish: Callable[[int], None]) -> None:
    with database.begin() as session:
        lost, moment = expire_leases(session), now(session)
        queued = select(Scan.id, Scan.hints, Scan.next_hint_at).filter_by(state=ScanState.QUEUED)
        head = session.execute(queued.order_by(Scan.id).limit(_MOST_HINTED)).all()
    for scan_id in lost:
        logger.warning("Scan %d lost its worker.", scan_id)
    for scan_id, hints, due in head:
        if due > moment:
            continue
        publish(scan_id)
        # Any broker can lose a message, so it is repeated until the scan is claimed.
        wait = timedelta(seconds=min(_FIRST_REPEAT_S << min(hints, 8), _LONGEST_REPEAT_S))
        with database.begin() as session:
            waiting = update(Scan).filter_by(id=scan_id, state=ScanState.QUEUED)
            session.execute(waiting.values(hints=hints + 1, next_hint_at=moment + wait))
