"""Send pending deliveries to a destination, by C-STORE or STOW-RS."""

import logging
import time
from contextlib import suppress
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from dicom_io.network.errors import NoAnswerError, SendError, UnreachableError
from dicom_io.network.storage_scu import store
from dicom_io.network.stow import stow
from worker.core.enums import DeliveryState, ObjectKind
from worker.core.logs import DeduplicatingLogger, describe_error
from worker.db.engine import Database
from worker.db.tables import Delivery
from worker.delivery import attempts
from worker.delivery.rejecting import rewrite_note
from worker.settings.connections import dicom_peer, web_peer
from worker.settings.model import Settings
from worker.settings.peers import Destination, DicomDestination, WebDestination
from worker.storage.integrity import DamagedFileError, check_file
from worker.storage.spool import Spool

logger = logging.getLogger(__name__)


class DeliverySender:
    """Sends one destination's files one at a time, and backs off while it is unreachable."""

    def __init__(self, to: Destination, settings: Settings, database: Database) -> None:
        self._to, self._settings, self._database = to, settings, database
        self._warnings = DeduplicatingLogger(logger)
        self._times_unreachable, self._paused_until = 0, 0.0
        self._next_look = 0.0
        self._retry_before_pause: datetime | None = None

    def send_next(self) -> bool:
        """Send the next due delivery and record the outcome. Return whether one was due."""
        if time.monotonic() < self._paused_until and not self._was_retried():
            return False
        with self._database.begin() as session:
            delivery = session.scalar(
                attempts.select_due(session, self._to, DeliveryState.PENDING, 1)
            )
            if delivery is None:
                return False
            if not self._to.receives(delivery.kind):  # the settings changed, say to shadow mode
                delivery.state, delivery.error = DeliveryState.CANCELED, None
                return True
            if self._times_unreachable:
                self._retry_before_pause = self._last_retry(session)
            attempt = attempts.begin(session, delivery, self._settings.worker.lease)
        try:
            status = self._send(delivery)
        except SendError as error:
            self._on_failure(attempt, error)
            return True
        with self._database.begin() as session:
            attempts.record_success(session, attempt, status, self._to)
        logger.info("Scan %d: %s stored in %s.", delivery.scan_id, delivery.kind, self._to.name)
        self._warnings.clear()
        self._times_unreachable, self._paused_until = 0, 0.0
        return True

    def _was_retried(self) -> bool:
        """Whether a retry was asked for since the pause began. It looks once a second."""
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + 1
        with self._database.begin() as session:
            return self._last_retry(session) not in (None, self._retry_before_pause)

    def _last_retry(self, session: Session) -> datetime | None:
        pending = {"destination": self._to.name, "state": DeliveryState.PENDING}
        return session.scalar(select(func.max(Delivery.retried_at)).filter_by(**pending))

    def _send(self, delivery: Delivery) -> int:
        """Send a file from the spool and return the status. Any failure raises a SendError."""
        to, settings, name = self._to, self._settings, delivery.path
        path = settings.data_dir / name
        try:
            check_file(self._database, settings.data_dir, delivery.scan_id, name)
        except (DamagedFileError, OSError) as error:
            if delivery.kind == ObjectKind.REJECTION:
                with suppress(OSError):  # as on a full disk: the next try rewrites it
                    rewrite_note(self._database, Spool(settings.data_dir), delivery)
            raise SendError(describe_error(error)) from None
        try:
            if isinstance(to, WebDestination):
                return stow(web_peer(settings, to), path)
            assert isinstance(to, DicomDestination)
            return store(dicom_peer(settings, to), settings.listener.ae_title, path)
        except SendError:
            raise
        except UserError as error:  # a certificate, password or token file cannot be used
            raise UnreachableError(str(error)) from None
        except Exception as error:  # one bad file must not hold back the others
            message = f"The file {name} could not be sent ({type(error).__name__})."
            raise NoAnswerError(message) from None

    def _on_failure(self, attempt: attempts.DeliveryAttempt, error: SendError) -> None:
        self._warnings.warn_once(str(error))
        self._times_unreachable = (
            self._times_unreachable + 1 if isinstance(error, UnreachableError) else 0
        )
        with self._database.begin() as session:
            attempts.record_failure(session, attempt, error, self._to)
            if self._times_unreachable:
                attempts.record_outage(session, error, self._to)
                lease = self._settings.worker.lease
                pause = min(attempts.back_off(self._times_unreachable - 1), lease)
                self._paused_until = time.monotonic() + pause.total_seconds()
