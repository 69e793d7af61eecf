"""Send what is owed to one destination."""

import logging
from datetime import timedelta
from pathlib import Path

from dicom_io.network.sender import Peer, SendError, store
from worker.db.engine import Database
from worker.db.tables import Delivery
from worker.delivery import outbox
from worker.settings import Destination

logger = logging.getLogger(__name__)


class Courier:
    def __init__(self, to: Destination, calling: str, database: Database, root: Path) -> None:
        self._to, self._calling, self._database, self._root = to, calling, database, root
        self._last_complaint = ""

    def send_next(self) -> bool:
        """Whether anything was due."""
        with self._database.begin() as session:
            delivery = outbox.take_next(session, self._to.name)
        if delivery is None:
            return False
        peer = Peer(self._to.ae_title, self._to.host, self._to.port)
        try:
            status = store(peer, self._calling, self._root / delivery.path)
        except SendError as error:
            self._not_delivered(delivery, str(error), error.status)
        except Exception as error:  # one bad file must not hold back the others
            message = f"The file {delivery.path} could not be sent ({type(error).__name__})."
            self._not_delivered(delivery, message, None)
        else:
            with self._database.begin() as session:
                outbox.mark_delivered(session, delivery, status)
            logger.info("Scan %d: %s stored in %s.", delivery.scan_id, delivery.kind, self._to.name)
            self._last_complaint = ""
        return True

    def _not_delivered(self, delivery: Delivery, error: str, status: int | None) -> None:
        with self._database.begin() as session:
            patience = timedelta(days=self._to.retry_days)
            outbox.mark_not_delivered(session, delivery, error, status, patience)
        if error != self._last_complaint:
            logger.warning("%s", error)
        self._last_complaint = error
