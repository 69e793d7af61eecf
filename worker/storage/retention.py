"""Delete the files of finished studies. Their rows stay, so audit and follow-up go on."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, aliased

from dicom_io.reading.content import fingerprint, identity_of
from worker.core.enums import UNDELIVERED, DeliveryState, ObjectKind, ScanState
from worker.db.engine import Database, now
from worker.db.tables import Delivery, Result, Scan
from worker.settings.model import Settings
from worker.storage.reconciliation import changing_scans, files_of, sweep_files
from worker.storage.spool import Mark, Spool
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)

_VISIT = timedelta(hours=1)  # a full disk must not part a localizer from a scan yet to come
_FINISHED = (ScanState.ANALYZED, ScanState.SKIPPED, ScanState.WITHDRAWN)


class Retention:
    def __init__(self, settings: Settings, database: Database, spool: Spool) -> None:
        self._limits, self._database, self._spool = settings.retention, database, spool
        self._after = 0  # so that one pass looks at each scan that must stay only once

    def delete_next(self) -> bool:
        """Oldest first. Whether there was a study to delete."""
        if (age := self._least_age()) is None:
            return False
        with self._spool.may_delete() as allowed:
            if not allowed:
                return False
            with self._database.begin() as session:
                before = now(session) - age
                found = select(Scan.id).where(Scan.id > self._after, _may_go(before))
                self._after = session.scalar(found.order_by(Scan.id).limit(1)) or 0
            if self._after:
                self._delete_study_of(self._after, before)
        return bool(self._after)

    def _least_age(self) -> timedelta | None:
        days, percent = self._limits.keep_days, self._limits.max_disk_percent
        ages = [timedelta(days=days)] if days else []
        if percent and self._spool.used_percent() > percent:
            ages.append(_VISIT)
        return min(ages, default=None)

    def _delete_study_of(self, scan_id: int, before: datetime) -> None:
        with self._database.begin() as session:
            study_uid = session.get_one(Scan, scan_id).study_instance_uid
            members = Scan.study_instance_uid == study_uid if study_uid else Scan.id == scan_id
            paths = session.scalars(select(Scan.path).where(members, _may_go(before))).all()
        prints = {path: fingerprint(self._spool.root / path) for path in paths}
        with changing_scans(self._database, self._spool) as session:
            # Locked first and judged after: a command may be queuing one of them again.
            session.execute(select(Scan.id).where(members).order_by(Scan.id).with_for_update())
            going = session.scalars(select(Scan).where(members, _may_go(before))).all()
            for scan in going:
                scan.fingerprint = prints.get(scan.path)
                self._forget_files(session, scan)
        sweep_files(self._database, self._spool)
        for scan in going:
            logger.info("Scan %d: its files are deleted.", scan.id)

    def _forget_files(self, session: Session, scan: Scan) -> None:
        for path in files_of(session, [scan.id]):
            self._spool.mark(Mark(path, scan.id))
        for each in scan.deliveries:
            if each.kind != ObjectKind.SOURCE and each.identity is None:
                each.identity = identity_of(self._spool.root / each.path)
        for result in session.scalars(select(Result).filter_by(scan_id=scan.id)):
            result.files = {}
        scan.deleted_at = now(session)
        record_event(session, Action.DELETION, [scan.id])


def _may_go(before: datetime) -> ColumnElement[bool]:
    """A study goes whole, since a scan is read beside its localizer."""
    other = aliased(Scan)
    staying = select(other.id).where(
        other.study_instance_uid == Scan.study_instance_uid,
        other.study_instance_uid != "",
        other.conflicts_with.is_(None),
        other.deleted_at.is_(None),
        ~_is_done_with(other, before),
    )
    return Scan.deleted_at.is_(None) & _is_done_with(Scan, before) & ~staying.exists()


def _is_done_with(scan: type[Scan], before: datetime) -> ColumnElement[bool]:
    owed = select(Delivery.id).where(Delivery.scan_id == scan.id, Delivery.state.in_(UNDELIVERED))
    is_old = func.coalesce(scan.returned_at, scan.received_at) < before
    is_archived = scan.from_archive | Delivery.of_source(scan.id, DeliveryState.DELIVERED)
    return is_old & scan.state.in_(_FINISHED) & is_archived & ~owed.exists()
