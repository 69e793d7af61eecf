"""Notice a Celery worker that has stopped taking messages, as some do after an outage."""

import time
from collections.abc import Callable

from celery.worker import state
from sqlalchemy import select

from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.tables import Scan

PATIENCE_S = 120


class Watchdog:
    def __init__(self, database: Database, restart: Callable[[], None]) -> None:
        self._database, self._restart = database, restart
        self._taken, self._since, self.has_barked = 0, time.monotonic(), False

    def look(self) -> None:
        with self._database.begin() as session:
            hinted = select(Scan.id).filter_by(state=ScanState.QUEUED).where(Scan.hints > 0)
            is_wanted = session.scalar(hinted.limit(1)) is not None
        taken = state.all_total_count[0]
        if not is_wanted or state.active_requests or taken != self._taken:
            self._taken, self._since = taken, time.monotonic()
        elif time.monotonic() - self._since > PATIENCE_S and not self.has_barked:
            self.has_barked = True
            self._restart()
