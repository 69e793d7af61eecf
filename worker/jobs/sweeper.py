"""Take back the scans of workers that are dead or frozen."""

import logging
import time
from datetime import timedelta

from sqlalchemy.exc import SQLAlchemyError

from worker.db.engine import Database
from worker.queue.claims import expire_leases

logger = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, database: Database, lease: timedelta) -> None:
        self._database, self._grace_s = database, lease.total_seconds() / 2
        self._was_cut_off, self._not_before = False, 0.0

    def sweep(self) -> None:
        """While the database was down nobody could renew, so they get the chance to first."""
        try:
            with self._database.begin() as session:
                session.connection()
                if self._was_cut_off:
                    self._was_cut_off, self._not_before = False, time.monotonic() + self._grace_s
                lost = expire_leases(session) if time.monotonic() >= self._not_before else []
        except SQLAlchemyError:
            self._was_cut_off = True
            raise
        for scan_id in lost:
            logger.warning("Scan %d lost its worker.", scan_id)
