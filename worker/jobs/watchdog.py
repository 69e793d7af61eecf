"""Detect a Celery worker that has stopped consuming messages, as some do after an outage."""

import time
from collections.abc import Callable

from celery.worker import state
from sqlalchemy import select

from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.tables import Scan
from worker.jobs.broker import MAX_START_S

MAX_IDLE_S = 120


class Watchdog:
    """Calls `restart` once, and sets `has_restarted`, if the worker has stalled."""

    def __init__(self, database: Database, restart: Callable[[], None]) -> None:
        self._database, self._restart = database, restart
        self._accepted, self._since, self.has_restarted = 0, time.monotonic(), False
        self._limit_s = MAX_START_S

    def set_ready(self) -> None:
        """Note that the models are loaded. Until then no scan is taken, so the limit is longer."""
        self._since, self._limit_s = time.monotonic(), MAX_IDLE_S

    def look(self) -> None:
        """Restart the worker if it has been idle past its limit while published scans wait."""
        with self._database.begin() as session:
            published = select(Scan.id).filter_by(state=ScanState.QUEUED).where(Scan.hints > 0)
            has_work = session.scalar(published.limit(1)) is not None
        accepted = state.all_total_count[0]
        if not has_work or state.active_requests or accepted != self._accepted:
            self._accepted, self._since = accepted, time.monotonic()
        elif time.monotonic() - self._since > self._limit_s and not self.has_restarted:
            self.has_restarted = True
            self._restart()
