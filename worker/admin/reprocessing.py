"""Queue scans for another analysis. A result stays current until the new one is recorded."""

from dataclasses import dataclass

from sqlalchemy import case, select, true, update

from dicom_io.core.sop_classes import TOMOGRAM
from worker.admin.outdated import is_outdated
from worker.admin.selection import Selection
from worker.audit.filters import Conditions
from worker.core.enums import UNFINISHED, Priority, ScanState
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.paging import iter_id_ranges
from worker.db.tables import Result, Scan
from worker.patients.recalls import request_recalls
from worker.queue.claims import requeue, study_is_retained
from worker.settings.model import Settings
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass
class ReprocessCounts:
    scans: int = 0
    deleted: int = 0  # scans that are first recalled from a PACS, since retention deleted them
    signed: int = 0  # scans that are left as they are


def reprocess(
    settings: Settings, database: Database, scans: Selection, *, outdated: bool
) -> ReprocessCounts:
    """Queue finished scans again at low priority; with `outdated`, only the outdated ones.

    A scan that was withdrawn, signed, or routed not to be analysed, is queued only if selected by
    number.
    """
    which: Conditions = [Scan.conflicts_with.is_(None), Scan.state.not_in(UNFINISHED)]
    which.append(Scan.replaced_by.is_(None))
    which += [] if scans.numbers else [Scan.state != ScanState.WITHDRAWN, Scan.analyze.is_(True)]
    which += [is_outdated(settings.models, database)] if outdated else []
    priority = case((Scan.priority < Priority.LOW, Priority.LOW), else_=Scan.priority)
    done = ReprocessCounts()
    # Few results may be outdated, and a search of them all at once would block SQLite's writers.
    spans = [true()] if scans else iter_id_ranges(database, Scan.id)
    for page in (page for span in spans for page in scans.pages(database, *which, span)):
        with database.begin() as session:
            acquire_lock(session, LockKind.PATIENT)  # a correction locks its scans in another order
            locked = select(Scan.id).where(Scan.id.in_(page), *which).order_by(Scan.id)
            scan_ids = session.scalars(locked.with_for_update()).all()
            if not scans.numbers:
                reviewed = select(Result.scan_id).where(
                    Result.scan_id.in_(scan_ids), Result.is_current
                )
                signed = set(session.scalars(reviewed.where(Result.review_id.is_not(None))))
                scan_ids, done.signed = sorted(set(scan_ids) - signed), done.signed + len(signed)
            queued = requeue(session, Scan.id.in_(scan_ids) & study_is_retained())
            cubes = select(Scan.id).where(Scan.id.in_(set(scan_ids) - set(queued)))
            deleted = session.scalars(cubes.filter_by(sop_class_uid=TOMOGRAM)).all()
            request_recalls(session, deleted)
            again = update(Scan).where(Scan.id.in_(chosen := [*queued, *deleted]))
            session.execute(again.values(analyze=True, priority=priority))
            if chosen:
                record_event(session, Action.REPROCESS, chosen)
        done.scans += len(queued)
        done.deleted += len(deleted)
    return done
