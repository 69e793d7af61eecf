"""Analyse a scan again when a later object of its study changes its geometry.

A study's objects arrive in any order, so a localizer or another part of a cube can come late.
"""

import logging
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from dicom_io.reading.scan import geometry_signature
from dicom_io.reading.study import Study, StudyObject, affected_by
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Result, Scan
from worker.patients.filing import Filing
from worker.queue.claims import requeue, study_is_retained
from worker.results.invalidation import invalidate_results
from worker.storage.integrity import DamagedFileError, check_file
from worker.storage.reconciliation import commit_staged
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)


def load_study(session: Session, scan_id: int, root: Path) -> Study:
    """Lock a scan's study and list its objects. With the lock, either a result sees an object that
    is just arriving, or that object's own job sees the result.
    """
    study_uid = session.get_one(Scan, scan_id).study_instance_uid
    acquire_lock(session, LockKind.STUDY, study_uid)
    members = select(Scan.path, Scan.sop_class_uid, Scan.sop_instance_uid).order_by(Scan.id)
    members = members.filter_by(conflicts_with=None, replaced_by=None)
    rows = session.execute(members.filter_by(study_instance_uid=study_uid))
    return [StudyObject(root / path, *uids) for path, *uids in rows]


def select_localizer(scan: Scan, instance_uid: str | None) -> Select[int, str]:
    """Select the ID and path of the stored object in a scan's study that has this UID."""
    in_use = select(Scan.id, Scan.path).filter_by(
        deleted_at=None, conflicts_with=None, replaced_by=None
    )
    return in_use.filter_by(
        sop_instance_uid=instance_uid, study_instance_uid=scan.study_instance_uid
    )


def check_inputs(database: Database, root: Path, scan: Scan, study: Study) -> None:
    """Check the hashes of a scan's file and its localizer's, or raise DamagedFileError."""
    check_file(database, root, scan.id, scan.path)
    own = next((each for each in study if each.path == root / scan.path), None)
    if wanted := own and own.cube and own.cube.localizer_uid:
        with database.begin() as session:
            localizers = session.execute(select_localizer(scan, wanted)).all()
        for localizer in localizers:
            check_file(database, root, *localizer)


def requeue_outdated(database: Database, arrival: Scan, study: Study, spool: Spool) -> None:
    """Requeue each other scan in the new object's study whose geometry signature now differs from
    the one recorded with its result.
    """
    root = spool.root
    if not (affected := {each.instance_uid for each in affected_by(root / arrival.path, study)}):
        return
    with database.begin() as session:
        current = select(Result.id, Result.geometry, Scan).join(Result.scan)
        current = current.where(
            Result.geometry.is_not(None), Result.is_current, study_is_retained()
        )
        results = session.execute(current.where(Scan.sop_instance_uid.in_(affected))).all()
    for result_id, geometry, scan in results:
        if geometry_signature(root / scan.path, study, Filing.of(scan).correction) != geometry:
            with suppress(DamagedFileError):  # damage is no reason to take a result back
                check_inputs(database, root, scan, study)
                _requeue(database, StagedFiles(spool, scan.id), result_id, arrival.id)


def _requeue(database: Database, staged: StagedFiles, result_id: int, by: int) -> None:
    """Invalidate a result that the scan `by` has outdated, and queue its own scan again."""

    def step(session: Session) -> list[int]:
        acquire_lock(session, LockKind.PATIENT)
        result = session.get_one(Result, result_id)
        if not result.is_current or result.scan.replaced_by:
            return []
        redone = invalidate_results(session, staged).redone
        requeue(session, Scan.id == result.scan_id)
        record_event(session, Action.WITHDRAWAL, [result.scan_id], outdated_by=by)
        return [result.scan_id, *redone]

    requeued = commit_staged(database, staged, step)
    for scan_id in requeued:
        logger.warning("Scan %d is queued again: scan %d has outdated its result.", scan_id, by)
