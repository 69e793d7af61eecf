"""Withdraw a scan's results, as when it was taken under the wrong patient or eye."""

from sqlalchemy.orm import Session

from worker.corrections.overturning import Overturned, overturn
from worker.db.engine import Database
from worker.db.tables import Scan
from worker.enums import ScanState
from worker.jobs import claims
from worker.storage.settling import settle
from worker.storage.spool import Drafts, Spool
from worker.trail.actions import Action
from worker.trail.writing import note


def withdraw(database: Database, spool: Spool, scan_id: int, reason: str) -> Overturned:
    """The source is the device's, so it is neither taken back nor held back."""
    drafts = Drafts(spool, scan_id)

    def step(session: Session) -> Overturned:
        if session.get_one(Scan, scan_id).state in (ScanState.WITHDRAWN, ScanState.ERASED):
            return Overturned({}, [], [])  # and its first reason stays
        done = overturn(session, drafts)
        claims.withdraw(session, scan_id, reason)
        note(session, Action.WITHDRAWAL, [scan_id])
        return done

    done = drafts.transact(database, step)
    settle(database, spool, drafts.marks, ours=True)
    return done
