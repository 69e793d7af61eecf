"""Take an object from the listener: once `keep` returns, its file and its row are durable."""

import logging
import socket
from pathlib import Path
from threading import Lock

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from ai.models.cards import file_sha256
from dicom_io.network.listener import Caller, CannotKeepError
from dicom_io.reading.header import text
from dicom_io.reading.kinds import is_ours
from worker.db.engine import Database, now
from worker.db.states import ScanState
from worker.db.tables import Scan
from worker.delivery.outbox import Parcel, owe
from worker.jobs.claims import MOST_ATTEMPTS
from worker.settings import SOURCE, Sender, Settings
from worker.spool import Spool

logger = logging.getLogger(__name__)

_COLUMNS = {
    "sop_class_uid": "SOPClassUID",
    "sop_instance_uid": "SOPInstanceUID",
    "study_instance_uid": "StudyInstanceUID",
    "study_date": "StudyDate",
    "accession_number": "AccessionNumber",
    "patient_id": "PatientID",
    "patient_id_issuer": "IssuerOfPatientID",
    "patient_name": "PatientName",
    "manufacturer": "Manufacturer",
    "model_name": "ManufacturerModelName",
}
_LONGEST_VALUE = 256  # well past the standard's limits, and within PostgreSQL's for an index


class Intake:
    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        self._settings, self._database, self._spool = settings, database, spool
        self._one_at_a_time = Lock()

    def admit(self, caller: Caller) -> bool:
        """With no senders listed, the settings keep the listener on loopback."""
        return not self._settings.senders or self._sender(caller) is not None

    def keep(self, arrived: Path, header: Dataset, caller: Caller) -> None:
        if self._spool.free_mb() < self._settings.listener.min_free_mb:
            raise CannotKeepError("The disk is nearly full.")
        values = {name: text(header, key)[:_LONGEST_VALUE] for name, key in _COLUMNS.items()}
        sender, sha256 = self._sender(caller), file_sha256(arrived)
        scan = Scan(
            **values,
            sender_ae_title=caller.ae_title,
            sender_address=caller.address,
            report_ms=bool(sender and sender.report_ms),
            sha256=sha256,
            # The file stays even if the commit seems to fail: the row may have been written.
            path=self._spool.keep_scan(arrived, sha256),
            attempts_left=MOST_ATTEMPTS,
        )
        try:
            with self._one_at_a_time, self._database.begin() as session:
                note = self._record(session, scan, forward=not is_ours(header))
        except SQLAlchemyError as error:
            raise CannotKeepError("The database cannot be written to.") from error
        logger.info("From %s: %s", caller.ae_title, note)

    def _record(self, session: Session, scan: Scan, *, forward: bool) -> str:
        same_uid = select(Scan).filter_by(sop_instance_uid=scan.sop_instance_uid).order_by(Scan.id)
        earlier = session.scalars(same_uid).all()
        if twin := next((each for each in earlier if each.sha256 == scan.sha256), None):
            return f"scan {twin.id} was sent again."
        scan.received_at = scan.next_hint_at = now(session)
        scan.state = ScanState.QUEUED
        if earlier:
            # A PACS keeps one object for each UID, so our overlay could land on other pixels.
            scan.state, scan.conflicts_with = ScanState.FAILED, earlier[0].id
            scan.reason = (
                f"It has the SOP Instance UID of scan {earlier[0].id} but other bytes. It is kept, "
                "and neither analysed nor forwarded. If it is new, export it with a new UID."
            )
        session.add(scan)
        session.flush()
        if scan.reason:
            return f"scan {scan.id} failed. {scan.reason}"
        to = self._settings.destinations if forward else []  # our own result would go round
        owe(session, scan.id, None, [Parcel(SOURCE, scan.sop_instance_uid, scan.path)], to)
        return f"scan {scan.id} received."

    def _sender(self, caller: Caller) -> Sender | None:
        named = (each for each in self._settings.senders if each.ae_title == caller.ae_title)
        address = caller.address.removeprefix("::ffff:")
        return next((each for each in named if address in addresses(each.host)), None)


def addresses(host: str) -> set[str]:
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
