"""Recover the scans of workers that died or froze, by expiring their leases."""

import logging
import time
from datetime import timedelta

from sqlalchemy.exc import SQLAlchemyError

from worker.db.engine import Database, now
from worker.jobs.clock import ClockWatch
from worker.queue.claims import expire_leases

logger = logging.getLogger(__name__)


class LeaseSweeper:
    """Requeues each running scan whose lease has expired, or fails it on its last attempt."""

    def __init__(self, database: Database, lease: timedelta) -> None:
        self._database, self._grace_s = database, lease.total_seconds() / 2
        self._had_outage, self._not_before = False, 0.0
        self._clock = ClockWatch()

    def sweep(self) -> None:
        """Release the expired leases. After a database outage or a step of the clock, wait half
        a lease first, because the leases of healthy workers look expired too.
        """
        try:
            with self._database.begin() as session:
                session.connection()
                if self._clock.step(now(session)) or self._had_outage:
                    self._had_outage, self._not_before = False, time.monotonic() + self._grace_s
                lost = expire_leases(session) if time.monotonic() >= self._not_before else []
        except SQLAlchemyError:
            self._had_outage = True
            raise
        for scan_id in lost:
            logger.warning("Scan %d: its lease expired. Its worker died or froze.", scan_id)
