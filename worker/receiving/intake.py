"""Take an object from the listener: once `keep` returns, its file and its row are durable."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from ai.core.codes import ReasonCode
from ai.models.cards import file_sha256
from dicom_io.network.callers import Caller, CannotKeepError, NotAllowedError
from dicom_io.reading.content import fingerprint, same_content
from dicom_io.reading.header import as_date, text
from dicom_io.reading.kinds import is_ours
from dicom_io.reading.names import search_key
from worker.core.enums import ObjectKind, Priority, ScanState
from worker.db.engine import Database, now
from worker.db.tables import Delivery, Scan
from worker.delivery.outbox import OutgoingFile, enqueue_deliveries
from worker.queue.claims import MOST_ATTEMPTS
from worker.receiving.admission import Admission
from worker.receiving.routing import route_for
from worker.settings.model import Settings
from worker.settings.routes import AnalysisKind
from worker.storage.reconciliation import changing_scans
from worker.storage.spool import SCANS, Mark, Spool, sync
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import record_event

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
_MOST_COMPARED = 3  # so that a device that gives every object one UID stays cheap


class Intake:
    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        self._settings, self._database, self._spool = settings, database, spool
        self.admission = Admission(settings)

    def keep(self, arrived: Path, header: Dataset, caller: Caller) -> None:
        origin = self.admission.fetched_from(header)
        if not (origin or self.admission.may_store(caller)):
            raise NotAllowedError("It is a destination, and not among the senders.")
        if self._spool.free_mb() < self._settings.listener.min_free_mb:
            raise CannotKeepError("The disk is nearly full.")
        with ThreadPoolExecutor(1) as meanwhile:  # the disk can work while the file is hashed
            head_start = meanwhile.submit(sync, arrived)
            scan = self._routed(new_scan(arrived, header, caller), header, caller)
        head_start.result()  # a failed write is reported only once
        to = [] if is_ours(header) else self._settings.destinations  # or it would go round
        if origin:
            scan.priority, scan.from_archive = Priority.BACKFILL, True
            to = [each for each in to if each.name != origin.name]
        with refusing_without_database():
            twin = self._in_another_encoding(arrived, scan)
            if twin and not twin.deleted_at:
                with self._database.begin() as session:
                    record_event(
                        session, Action.RECEIPT, [twin.id], by=_sender_of(scan), again=True
                    )
                logger.info("From %s: scan %d was sent again.", caller.ae_title, twin.id)
                return
            sync(arrived)
            with changing_scans(self._database, self._spool) as session:
                if twin:
                    _take_for(session, scan, twin.id)
                said = record(session, scan)
                if scan.state == ScanState.QUEUED:
                    source = OutgoingFile(ObjectKind.SOURCE, scan.sop_instance_uid, scan.path)
                    enqueue_deliveries(session, scan.id, None, [source], to)
                session.flush()
                self._spool.place_scan(arrived, Mark(scan.path))
        self._spool.unmark(Mark(scan.path), keep=True)
        logger.info("From %s: %s", caller.ae_title, said)

    def _routed(self, scan: Scan, header: Dataset, caller: Caller) -> Scan:
        if sender := self.admission.sender(caller):
            scan.report_ms, scan.from_archive = sender.report_ms, sender.is_archive
        if route := route_for(self._settings.routes, caller.ae_title, header):
            scan.route, scan.priority = route.name, Priority[route.priority.upper()]
            if route.destinations is not None:
                scan.destinations = list(route.destinations)
            if route.analyses is not None:
                scan.analyze, scan.report_ms = (
                    bool(route.analyses),
                    AnalysisKind.MS in route.analyses,
                )
        return scan

    def _in_another_encoding(self, arrived: Path, scan: Scan) -> Scan | None:
        with self._database.begin() as session:
            earlier = _with_its_uid(session, scan)
        if any(each.sha256 == scan.sha256 for each in earlier):
            return None
        for each in earlier[:_MOST_COMPARED]:
            if each.deleted_at and each.fingerprint and each.fingerprint == fingerprint(arrived):
                return each
            if not each.deleted_at and same_content(arrived, self._spool.root / each.path):
                return each
        return None


@contextmanager
def refusing_without_database() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        raise CannotKeepError("The database cannot be written to.") from error


def new_scan(file: Path, header: Dataset, caller: Caller) -> Scan:
    """Named by content, so a resend lands on its first copy and can only repair it."""
    sha256 = file_sha256(file)
    return Scan(
        **{name: text(header, key)[:_LONGEST_VALUE] for name, key in _COLUMNS.items()},
        study_day=as_date(text(header, "StudyDate")),
        name_key=search_key(text(header, "PatientName")[:_LONGEST_VALUE]),
        sender_ae_title=caller.ae_title,
        sender_address=caller.address,
        report_ms=False,
        sha256=sha256,
        path=f"{SCANS}/{sha256}.dcm",
        attempts_left=MOST_ATTEMPTS,
    )


def record(session: Session, scan: Scan) -> str:
    """Add its row, unless it has one. Return what to say of it."""
    earlier = _with_its_uid(session, scan)
    if twin := next((each for each in earlier if each.sha256 == scan.sha256), None):
        if twin.deleted_at:
            twin.deleted_at, twin.returned_at = None, now(session)
        record_event(session, Action.RECEIPT, [twin.id], by=_sender_of(scan), again=True)
        return f"scan {twin.id} was sent again."
    scan.received_at = scan.next_hint_at = now(session)
    scan.state = ScanState.QUEUED
    if earlier:
        # A PACS keeps one object for each UID, so our overlay could land on other pixels.
        scan.state, scan.conflicts_with = ScanState.FAILED, earlier[0].id
        scan.reason_code = ReasonCode.UID_CONFLICT
        scan.reason = (
            f"It has the SOP Instance UID of scan {earlier[0].id} but other bytes. It is kept, "
            "and neither analysed nor forwarded. If it is new, export it with a new UID."
        )
    session.add(scan)
    session.flush()
    record_event(
        session, Action.RECEIPT, [scan.id], by=_sender_of(scan), conflicts_with=scan.conflicts_with
    )
    return f"scan {scan.id} failed. {scan.reason}" if earlier else f"scan {scan.id} received."


def _sender_of(scan: Scan) -> Actor:
    return Actor(scan.sender_ae_title, Via.DICOM, scan.sender_address)


def _take_for(session: Session, scan: Scan, deleted_id: int) -> None:
    """These bytes take the place of those that were deleted."""
    row = update(Scan).where(Scan.id == deleted_id, Scan.deleted_at.is_not(None))
    if session.scalar(row.values(sha256=scan.sha256, path=scan.path).returning(Scan.id)):
        sources = update(Delivery).filter_by(scan_id=deleted_id, kind=ObjectKind.SOURCE)
        session.execute(sources.values(path=scan.path))


def _with_its_uid(session: Session, scan: Scan) -> list[Scan]:
    same_uid = select(Scan).filter_by(sop_instance_uid=scan.sop_instance_uid)
    return list(session.scalars(same_uid.order_by(Scan.id)))
