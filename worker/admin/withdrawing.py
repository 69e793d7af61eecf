"""Withdraw a scan's results, as when it was taken under the wrong patient or eye."""

from sqlalchemy.orm import Session

from worker.core.enums import ScanState
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Scan
from worker.queue import claims
from worker.results.invalidation import Invalidation, invalidate_results
from worker.results.refiling import refile_patient, settle_arrival
from worker.storage.reconciliation import commit_staged
from worker.storage.spool import Spool, StagedFiles
from worker.trail.writing import record_withdrawal


def withdraw(database: Database, spool: Spool, scan_id: int, reason: str) -> Invalidation:
    """Mark a scan withdrawn, and reject its results and every report that shows them.

    The source object belongs to the device, so it is not rejected, and is still delivered.
    """
    with database.begin() as session:
        latest_copy = session.get_one(Scan, scan_id).replaced_by or scan_id
    settle_arrival(database, spool, latest_copy)  # its job, which would do this, may never run
    staged = StagedFiles(spool, scan_id)

    def step(session: Session) -> Invalidation:
        acquire_lock(session, LockKind.PATIENT)
        if session.get_one(Scan, scan_id).state in (ScanState.WITHDRAWN, ScanState.ERASED):
            return Invalidation()  # already withdrawn or erased: keep the first reason
        done = invalidate_results(session, staged)
        claims.withdraw(session, scan_id, reason)
        record_withdrawal(session, scan_id, reason)
        refile_patient(session, staged)  # it may have been all that made its patient ID shared
        return done

    return commit_staged(database, staged, step)
