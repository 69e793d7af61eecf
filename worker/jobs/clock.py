"""Keep scheduled work going when the database's clock steps back.

Each retry and lease is stored as a time, so a step back would postpone all of them by its size.
"""

import logging
import time
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import InstrumentedAttribute, Session

from worker.core.enums import IN_FLIGHT, DeliveryState, ScanState, StepState
from worker.db.engine import Database, now
from worker.db.tables import BackfillStep, Commitment, Delivery, Recall, Scan
from worker.delivery.attempts import MAX_BACKOFF
from worker.delivery.commitment_scu import MAX_COMMITMENT_WAIT

logger = logging.getLogger(__name__)

_MIN_STEP = timedelta(seconds=5)  # the two clocks are not read at one instant


class ClockWatch:
    """Measures the steps of the database's clock against this machine's monotonic one."""

    def __init__(self) -> None:
        self._offset: datetime | None = None

    def step(self, moment: datetime) -> timedelta:
        """Return how far the clock has stepped since the last call: negative if it went back."""
        before, self._offset = self._offset, moment - timedelta(seconds=time.monotonic())
        step = self._offset - before if before else timedelta()
        return step if abs(step) >= _MIN_STEP else timedelta()


class Rescheduler:
    """Makes work due now if it is scheduled further ahead than octopacs ever schedules it.

    That also covers a step while the service was stopped. After a step that it sees, all is due.
    """

    def __init__(self, database: Database, lease: timedelta) -> None:
        self._database, self._lease, self._clock = database, lease, ClockWatch()

    def check(self) -> None:
        with self._database.begin() as session:
            moment = now(session)
            if has_stepped := (step := self._clock.step(moment)) < timedelta():
                logger.warning("The clock has stepped back by %d s.", -step.total_seconds())
            retry = max(MAX_BACKOFF, self._lease)
            for column, is_waiting, longest in (
                (Scan.next_hint_at, Scan.state == ScanState.QUEUED, max(retry, 6 * self._lease)),
                (Delivery.next_try_at, Delivery.state == DeliveryState.PENDING, retry),
                (
                    Delivery.next_try_at,
                    Delivery.state == DeliveryState.UNCONFIRMED,
                    max(retry, MAX_COMMITMENT_WAIT),
                ),
                (Commitment.next_try_at, Commitment.state == StepState.PENDING, retry),
                (BackfillStep.next_try_at, BackfillStep.state == StepState.PENDING, retry),
                (Recall.next_try_at, Recall.state == StepState.PENDING, retry),
            ):
                limit = moment + _MIN_STEP + longest * (not has_stepped)
                _set(session, column, moment, is_waiting, column > limit)
            soon, lease_end = moment + _MIN_STEP, moment + self._lease
            is_running = Scan.state == ScanState.RUNNING
            _set(
                session,
                Scan.lease_until,
                lease_end,
                is_running,
                Scan.lease_until > soon + self._lease,
            )
            # A wait that began in the future would not raise its alarm in time.
            is_queued, is_sending = Scan.state == ScanState.QUEUED, Delivery.state.in_(IN_FLIGHT)
            _set(session, Scan.requeued_at, moment, is_queued, Scan.waiting_since() > soon)
            _set(session, Delivery.queued_at, moment, is_sending, Delivery.queued_at > soon)


def _set(
    session: Session,
    column: InstrumentedAttribute[Any],
    value: datetime,
    *where: ColumnElement[bool],
) -> None:
    """Set a column in the matching rows, except locked ones, whose holders write new times."""
    table = column.class_
    unlocked = select(table.id).where(*where).with_for_update(skip_locked=True)
    change = update(table).where(table.id.in_(unlocked)).values({column: value})
    session.execute(change.execution_options(synchronize_session=False))
