"""Withdraw a scan's results, as when it was taken under the wrong patient or eye."""

from sqlalchemy.orm import Session

from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.tables import Scan
from worker.queue import claims
from worker.results.invalidation import Invalidation, invalidate_results
from worker.storage.reconciliation import reconcile_files
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event


def withdraw(database: Database, spool: Spool, scan_id: int, reason: str) -> Invalidation:
    """The source is the device's, so it is neither taken back nor held back."""
    drafts = StagedFiles(spool, scan_id)

    def step(session: Session) -> Invalidation:
        if session.get_one(Scan, scan_id).state in (ScanState.WITHDRAWN, ScanState.ERASED):
            return Invalidation({}, [], [])  # and its first reason stays
        done = invalidate_results(session, drafts)
        claims.withdraw(session, scan_id, reason)
        record_event(session, Action.WITHDRAWAL, [scan_id])
        return done

    done = drafts.transact(database, step)
    reconcile_files(database, spool, drafts.marks, ours=True)
    return done
