"""Take a scan's results back, and with them every report that shows their numbers."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.reading.acquisition import Acquisition
from worker.db.engine import Turn, wait_for
from worker.db.states import ScanState
from worker.db.tables import Comparison, Delivery, Result, Scan
from worker.delivery.rejecting import reject
from worker.history.stored import history_of
from worker.jobs.claims import is_whole, requeue
from worker.jobs.superseding import supersede
from worker.storage.spool import Drafts


@dataclass(frozen=True)
class Overturned:
    taken_back: list[Delivery]
    redone: list[int]  # other scans, whose reports showed this one
    left: list[int]  # the same, but their files are deleted


def overturn(session: Session, drafts: Drafts) -> Overturned:
    """Of the drafts' scan, whose own state is the caller's to set."""
    scan = session.get_one(Scan, drafts.scan_id)
    wait_for(session, Turn.PATIENT, scan.patient_id)
    showing = {scan.id, *_later_visits(session, scan, drafts)}
    others = (showing | _fellows(session, showing)) - {scan.id}
    locked = select(Scan.id).where(Scan.id.in_({scan.id, *others})).order_by(Scan.id)
    session.execute(locked.with_for_update())
    standing = select(Scan.id).where(Scan.id.in_(others), Scan.state != ScanState.WITHDRAWN)
    redone = list(session.scalars(standing.where(is_whole()).order_by(Scan.id)))
    left = sorted(set(session.scalars(standing)) - set(redone))
    results = session.scalars(select(Result.id).where(Result.scan_id.in_([scan.id, *redone])))
    theirs = supersede(session, results.all())
    requeue(session, Scan.id.in_(redone))
    return Overturned(reject(session, theirs, drafts), redone, left)


def _later_visits(session: Session, scan: Scan, drafts: Drafts) -> list[int]:
    """Those whose trend may hold it."""
    own = scan.acquisition and Acquisition.model_validate(scan.acquisition)
    if not (own and own.day):
        return []
    later = [
        each.result_id
        for each in history_of(session, scan.id, drafts.spool.root).scans
        if each.findings.change
        and each.acquisition.eye == own.eye
        and each.acquisition.is_comparable_with(own)
        and (each.acquisition.day or own.day) > own.day
    ]
    return list(session.scalars(select(Result.scan_id).where(Result.id.in_(later))))


def _fellows(session: Session, scan_ids: Collection[int]) -> set[int]:
    """The eyes that they were paired with, since one page shows both."""
    pairs = select(Comparison.right_result_id, Comparison.left_result_id).where(
        Comparison.of(select(Result.id).where(Result.scan_id.in_(scan_ids)))
    )
    paired = {each for both in session.execute(pairs) for each in both}
    return set(session.scalars(select(Result.scan_id).where(Result.id.in_(paired))))
