"""Analyse scans again. A result stands until its successor is recorded."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, case, select, update

from ai.models.cards import ClassifierCard, SegmenterCard
from worker.admin.selection import Selection
from worker.core.enums import UNFINISHED, Priority, ScanState
from worker.db.engine import Database
from worker.db.tables import Result, Scan
from worker.queue.claims import requeue, study_is_retained
from worker.settings.model import Settings
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass
class Queued:
    scans: int = 0
    deleted: int = 0  # were left, for want of a file


def reprocess(
    settings: Settings, database: Database, chosen: Selection, *, outdated: bool
) -> Queued:
    """Only a scan that is named by its number is brought back from a withdrawal or a route."""
    which: list[ColumnElement[bool]] = [
        Scan.conflicts_with.is_(None),
        Scan.state.not_in(UNFINISHED),
    ]
    which += [] if chosen.numbers else [Scan.state != ScanState.WITHDRAWN, Scan.analyze.is_(True)]
    which += [_is_outdated(settings)] if outdated else []
    behind = case((Scan.priority < Priority.LOW, Priority.LOW), else_=Scan.priority)
    done = Queued()
    for page in chosen.pages(database, *which):
        with database.begin() as session:
            locked = select(Scan.id).where(Scan.id.in_(page), *which).order_by(Scan.id)
            still = session.scalars(locked.with_for_update()).all()
            queued = requeue(session, Scan.id.in_(still) & study_is_retained())
            again = update(Scan).where(Scan.id.in_(queued))
            session.execute(again.values(analyze=True, priority=behind))
            if queued:
                record_event(session, Action.REPROCESS, queued)
        done.scans, done.deleted = done.scans + len(queued), done.deleted + len(still) - len(queued)
    return done


def _is_outdated(settings: Settings) -> ColumnElement[bool]:
    segmenter = SegmenterCard.read(settings.models.segmenter).sha256
    classifier = ClassifierCard.read(settings.models.classifier).sha256
    by_others = (Result.segmenter_sha256 != segmenter) | (Result.classifier_sha256 != classifier)
    return Scan.has_current_result(by_others)
