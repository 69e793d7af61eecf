"""A study's objects come in any order, and a later one can change how an earlier scan reads."""

import logging
from pathlib import Path

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.scan import reading_of
from dicom_io.reading.study import Companion, Study, may_bear_on_others
from worker.db.engine import Database, now, wait_for
from worker.db.states import ScanState
from worker.db.tables import Comparison, Delivery, Result, Scan
from worker.delivery.outbox import cancel
from worker.history.pairing import wait_for_patient
from worker.jobs.claims import MOST_ATTEMPTS, Claim

logger = logging.getLogger(__name__)

_STUDY_LOCK = 1


def study_of(session: Session, scan_id: int, root: Path) -> Study:
    """Locks it, so that either a result sees a newcomer or the newcomer sees the result."""
    study_uid = session.get_one(Scan, scan_id).study_instance_uid
    wait_for(session, _STUDY_LOCK, study_uid)
    members = select(Scan.path, Scan.sop_class_uid, Scan.sop_instance_uid).order_by(Scan.id)
    rows = session.execute(members.filter_by(study_instance_uid=study_uid, conflicts_with=None))
    return [Companion(root / path, *uids) for path, *uids in rows]


def reopen_outdated(database: Database, newcomer: Claim, root: Path) -> None:
    """Queue again each scan of its study that now reads otherwise than its result had it."""
    try:
        if not may_bear_on_others(read_header(root / newcomer.path)):
            return
    except UnreadableError:
        return
    with database.begin() as session:
        study = study_of(session, newcomer.scan_id, root)
        study_uid = session.get_one(Scan, newcomer.scan_id).study_instance_uid
        current = select(Result.id, Result.reading, Scan.path).join(Result.scan)
        current = current.where(Result.reading.is_not(None), ~Result.superseded)
        results = session.execute(current.where(Scan.study_instance_uid == study_uid)).all()
    for result_id, reading, path in results:
        if (root / path).exists() and reading_of(root / path, study) != reading:
            with database.begin() as session:
                _supersede(session, result_id, newcomer.scan_id)


def was_reported(session: Session, scan_id: int) -> bool:
    """Whether a PACS may hold a result of this scan. A try that failed may still have arrived."""
    tried = select(Delivery.id).where(Delivery.result_id.is_not(None), Delivery.tries > 0)
    return bool(session.scalar(tried.filter_by(scan_id=scan_id).limit(1)))


def _supersede(session: Session, result_id: int, by: int) -> None:
    """The eyes that it was paired with go too, since their pages may show it."""
    wait_for_patient(session, session.get_one(Result, result_id).scan.patient_id)
    pairs = select(Comparison.right_result_id, Comparison.left_result_id).where(
        Comparison.of([result_id])
    )
    ids = {result_id, *(each for both in session.execute(pairs) for each in both)}
    current = update(Result).where(Result.id.in_(ids), ~Result.superseded).values(superseded=True)
    scan_ids = session.scalars(current.returning(Result.scan_id)).all()
    outdated = update(Comparison).where(Comparison.of(ids)).values(superseded=True)
    uids = [each["instance_uid"] for each in session.scalars(outdated.returning(Comparison.report))]
    cancel(session, Delivery.result_id.in_(ids) | Delivery.sop_instance_uid.in_(uids))
    queued = {"state": ScanState.QUEUED, "attempts_left": MOST_ATTEMPTS, "reason": None, "hints": 0}
    again = update(Scan).where(Scan.id.in_(scan_ids))
    session.execute(again.values(**queued, next_hint_at=now(session)))
    for scan_id in scan_ids:
        logger.warning("Scan %d: its result is superseded, now that scan %d has come.", scan_id, by)
