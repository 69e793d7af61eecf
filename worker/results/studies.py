"""A study's objects come in any order, and a later one can change how an earlier scan reads."""

import logging
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.core.errors import UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.scan import geometry_signature
from dicom_io.reading.study import Companion, Study, may_bear_on_others
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Result, Scan
from worker.queue.claims import Claim, requeue, study_is_retained
from worker.results.invalidation import invalidate_results
from worker.storage.reconciliation import reconcile_files
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)


def study_of(session: Session, scan_id: int, root: Path) -> Study:
    """Locks it, so that either a result sees a newcomer or the newcomer sees the result."""
    study_uid = session.get_one(Scan, scan_id).study_instance_uid
    acquire_lock(session, LockKind.STUDY, study_uid)
    members = select(Scan.path, Scan.sop_class_uid, Scan.sop_instance_uid).order_by(Scan.id)
    rows = session.execute(members.filter_by(study_instance_uid=study_uid, conflicts_with=None))
    return [Companion(root / path, *uids) for path, *uids in rows]


def reopen_outdated(database: Database, newcomer: Claim, spool: Spool) -> None:
    """Queue again each scan of its study that now reads otherwise than its result had it."""
    root = spool.root
    try:
        if not may_bear_on_others(read_header(root / newcomer.path)):
            return
    except UnreadableError:
        return
    with database.begin() as session:
        study = study_of(session, newcomer.scan_id, root)
        study_uid = session.get_one(Scan, newcomer.scan_id).study_instance_uid
        current = select(Result.id, Result.geometry, Scan.id, Scan.path).join(Result.scan)
        current = current.where(
            Result.geometry.is_not(None), Result.is_current, study_is_retained()
        )
        others = current.where(Scan.study_instance_uid == study_uid, Scan.id != newcomer.scan_id)
        results = session.execute(others).all()
    for result_id, geometry, scan_id, path in results:
        if (root / path).exists() and geometry_signature(root / path, study) != geometry:
            _reopen(database, StagedFiles(spool, scan_id), result_id, newcomer.scan_id)


def _reopen(database: Database, drafts: StagedFiles, result_id: int, by: int) -> None:
    def step(session: Session) -> list[int]:
        result = session.get_one(Result, result_id)
        acquire_lock(session, LockKind.PATIENT, result.scan.patient_id)
        session.refresh(result)
        if not result.is_current:
            return []
        redone = invalidate_results(session, drafts).redone
        requeue(session, Scan.id == result.scan_id)
        record_event(session, Action.WITHDRAWAL, [result.scan_id], outdated_by=by)
        return [result.scan_id, *redone]

    requeued = drafts.transact(database, step)
    reconcile_files(database, drafts.spool, drafts.marks, ours=True)
    for scan_id in requeued:
        logger.warning("Scan %d: its result is superseded, now that scan %d has come.", scan_id, by)
