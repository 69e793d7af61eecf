"""A study's objects come in any order, and a later one can change how an earlier scan reads."""

import logging
from pathlib import Path

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.reading.files import read_header
from dicom_io.reading.scan import reading_of
from dicom_io.reading.study import Companion, Study, may_bear_on_others
from worker.db.engine import Database, now, wait_for
from worker.db.states import ScanState
from worker.db.tables import Comparison, Delivery, Result, Scan
from worker.delivery.outbox import cancel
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


def about_superseded(session: Session, scan_id: int) -> list[str]:
    """What a new result must say, if a PACS may hold an outdated one."""
    tried = select(Delivery.id).filter_by(scan_id=scan_id).where(Delivery.tries > 0)
    if not session.scalar(tried.where(Delivery.result_id.is_not(None)).limit(1)):
        return []
    return [
        "Disregard the earlier results for this scan, and remove them from the PACS: they were "
        "made before the rest of its study arrived."
    ]


def _supersede(session: Session, result_id: int, by: int) -> None:
    current = update(Result).filter_by(id=result_id, superseded=False).values(superseded=True)
    if (scan_id := session.scalar(current.returning(Result.scan_id))) is None:
        return
    compared = or_(Comparison.right_result_id == result_id, Comparison.left_result_id == result_id)
    reports = session.scalars(
        update(Comparison).where(compared).values(superseded=True).returning(Comparison.report)
    )
    uids = [report["instance_uid"] for report in reports]
    cancel(session, (Delivery.result_id == result_id) | Delivery.sop_instance_uid.in_(uids))
    queued = {"state": ScanState.QUEUED, "attempts_left": MOST_ATTEMPTS, "reason": None, "hints": 0}
    session.execute(update(Scan).filter_by(id=scan_id).values(**queued, next_hint_at=now(session)))
    logger.warning("Scan %d reads otherwise beside scan %d: its result is superseded.", scan_id, by)
