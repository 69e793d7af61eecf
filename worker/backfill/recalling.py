"""Fetch studies that retention has deleted back from a PACS, so that they can be measured again."""

import logging
from contextlib import suppress

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from dicom_io.core.sop_classes import STUDY_CLASSES
from dicom_io.network.errors import RejectedError, SendError, UnreachableError
from worker.backfill.fetching import MAX_TRIES
from worker.backfill.retrieving import Retriever
from worker.backfill.throttling import reason_to_wait
from worker.core.enums import DeliveryState, ObjectKind, RetrieveMethod, ScanState, StepState
from worker.db.engine import Database, now
from worker.db.tables import Recall, Scan
from worker.delivery.attempts import MAX_BACKOFF, back_off
from worker.queue.claims import requeue
from worker.settings.peers import DicomDestination
from worker.storage.spool import Spool
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)


class Recaller:
    """Works through the `recalls` table. Those that a scan is waiting for go first."""

    def __init__(self, database: Database, retriever: Retriever) -> None:
        self._database, self._retriever, self._settings = database, retriever, retriever.settings
        self._spool = Spool(self._settings.data_dir)

    def work(self) -> bool:
        """Carry out the next due recall. Return whether there was one."""
        with self._database.begin() as session:
            if (recall := self._next(session)) is None:
                return False
            scan = session.get_one(Scan, recall.scan_id)
            holders = self._holders(scan)
        error: Exception | None = SendError("No DICOM destination is known to hold the scan.")
        for pacs in holders:
            try:
                self._fetch_study(pacs, scan)
            except (SendError, UserError) as failure:
                error = failure
        with self._database.begin() as session:
            is_back = not self._missing(session, scan)
            self._finish(session, recall, None if is_back else error, may_retry=bool(holders))
        return True

    def _next(self, session: Session) -> Recall | None:
        due = select(Recall).filter_by(state=StepState.PENDING).order_by(Recall.id).limit(1)
        due = due.where(Recall.next_try_at <= now(session))
        if awaited := session.scalar(due.where(Recall.waiting_id.is_not(None))):
            return awaited
        found = session.scalar(due)
        return None if found and reason_to_wait(session, self._settings, self._spool) else found

    def _holders(self, scan: Scan) -> list[DicomDestination]:
        """Return the destinations that were sent the scan, or all if it came from an archive."""
        sources = (each for each in scan.deliveries if each.kind == ObjectKind.SOURCE)
        names = {each.destination for each in sources if each.state == DeliveryState.DELIVERED}
        return [
            e for e in self._settings.dicom_destinations if scan.from_archive or e.name in names
        ]

    def _missing(self, session: Session, scan: Scan) -> set[str]:
        """Return the UIDs of the deleted objects that the scan needs in order to be read."""
        deleted = select(Scan.sop_instance_uid).where(
            Scan.study_instance_uid == scan.study_instance_uid,
            Scan.deleted_at.is_not(None),
            Scan.sop_class_uid.in_(STUDY_CLASSES),
        )
        return set(session.scalars(deleted.filter_by(conflicts_with=None, replaced_by=None)))

    def _fetch_study(self, pacs: DicomDestination, scan: Scan) -> None:
        """Fetch what is missing of the scan's study. Raise SendError unless all of it arrives."""
        if not (missing := self._still_missing(scan)):
            return
        for wanted in self._retriever.list_study(pacs, scan.study_instance_uid):
            if wanted.instance_uid in missing:
                with suppress(SendError):  # C-GET needs no set-up in the PACS, but not all offer it
                    self._retriever.fetch(pacs, wanted, RetrieveMethod.GET)
                if wanted.instance_uid in self._still_missing(scan):
                    self._retriever.fetch(pacs, wanted, RetrieveMethod.MOVE)
        if self._still_missing(scan):
            raise SendError(f"{pacs.name} did not return every object of the study.")

    def _still_missing(self, scan: Scan) -> set[str]:
        with self._database.begin() as session:
            return self._missing(session, scan)

    def _finish(
        self, session: Session, recall: Recall, error: Exception | None, *, may_retry: bool
    ) -> None:
        """Record the outcome, and queue the scan that waited. A waiting scan gets only one try."""
        session.get_one(Scan, recall.waiting_id or recall.scan_id, with_for_update=True)
        row = session.get_one(Recall, recall.id, with_for_update=True)
        if row.state != StepState.PENDING:
            return
        is_down = isinstance(error, UnreachableError) and not isinstance(error, RejectedError)
        row.tries, row.error = row.tries + (not is_down), str(error) if error else None
        if error and may_retry and not row.waiting_id and row.tries < MAX_TRIES:
            row.next_try_at = now(session) + (MAX_BACKOFF if is_down else back_off(row.tries))
            return
        row.state = StepState.FAILED if error else StepState.DONE
        record_event(session, Action.RECALL, [row.scan_id], returned=not error)
        if error:
            logger.warning("Scan %d could not be fetched from a PACS. %s", row.scan_id, error)
        if row.waiting_id:
            others = select(Recall.id).filter_by(waiting_id=row.waiting_id, state=StepState.PENDING)
            woken = update(Scan).filter_by(id=row.waiting_id, state=ScanState.QUEUED)
            session.execute(woken.where(~others.exists()).values(next_hint_at=now(session)))
        elif not error:
            in_use = Scan.state != ScanState.ERASED, Scan.replaced_by.is_(None)
            requeue(session, Scan.id == row.scan_id, *in_use)
