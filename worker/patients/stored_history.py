"""A patient's history in the database: results, vessel matches and episodes of optic neuritis."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session, contains_eager, undefer

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from ai.core.findings import Findings
from worker.core.enums import IdentityDoubt
from worker.db.engine import now
from worker.db.tables import Neuritis, Remeasurement, Result, Scan, VesselMatch
from worker.pipeline.comparability import matched_with
from worker.pipeline.history import History, Matches, MeasuredScan
from worker.trail.actions import Action
from worker.trail.writing import record_event

PICTURES = "pictures"  # the key in `Result.files` of the .npz file that reports are drawn from


@dataclass(frozen=True)
class StoredResult(MeasuredScan):
    """An analysed cube, with the IDs of its rows in `results` and `scans`."""

    result_id: int
    scan_id: int
    review_id: int | None = None


def load_history(session: Session, scan_id: int, root: Path = Path()) -> History[StoredResult]:
    """Load the history of a scan's patient, including this scan's result once it has one.

    It is empty for a scan that could be of more than one person. `root` is that of the spool.
    """
    filed = select(Scan.record_id, Scan.doubt).filter_by(id=scan_id)
    record, doubt = session.execute(filed).one()
    if doubt == IdentityDoubt.UNPLACED:
        return History()
    query = select(Result).join(Result.scan).where(Scan.record_id == record, Result.feeds_trends())
    loads = contains_eager(Result.scan), undefer(Result.pattern)
    results = session.scalars(query.options(*loads).order_by(Scan.id, Result.id)).all()
    again: dict[int, list[Remeasurement]] = defaultdict(list)
    of_results = Remeasurement.result_id.in_([each.id for each in results])
    for row in session.scalars(select(Remeasurement).where(of_results)):
        again[row.result_id].append(row)
    scans = [stored for each in results if (stored := _stored(each, again[each.id], root))]
    uids = {each.scan_id: each.uid for each in scans}
    uids[scan_id] = session.get_one(Scan, scan_id).sop_instance_uid
    pairs = select(VesselMatch).where(VesselMatch.scan_id.in_(uids), VesselMatch.other_id.in_(uids))
    onsets = select(Neuritis.eye, Neuritis.onset).filter_by(record_id=record).distinct()
    return History(
        scans,
        [(eye, onset) for eye, onset in session.execute(onsets.order_by(Neuritis.onset))],
        {frozenset({uids[e.scan_id], uids[e.other_id]}): e.verdict for e in session.scalars(pairs)},
    )


def latest_segmenters(history: History[StoredResult]) -> dict[Eye, str]:
    """Return the segmenter of each eye's last analysis, which has measured its other visits too."""
    by_age = sorted(history.scans, key=lambda each: each.result_id)
    return {each.acquisition.eye: each.segmenter for each in by_age}


def _stored(result: Result, again: list[Remeasurement], root: Path) -> StoredResult | None:
    if not (acquisition := result.acquisition):  # revision 0001 stored none, and had fewer checks
        return None
    return StoredResult(
        acquisition,
        Findings.model_validate(result.findings),
        result.id,
        result.scan_id,
        result.review_id,
        pictures=root / name if (name := (result.files or {}).get(PICTURES)) else None,
        pattern=result.pattern,
        remeasured={
            each.basis: MeasuredScan(
                acquisition, Findings.model_validate(each.findings), pattern=each.pattern
            )
            for each in again
        },
        is_reissuing=result.reissuing,
        is_held=result.held,
    )


def save_matches(session: Session, scan_id: int, matches: Matches) -> None:
    """Store a scan's vessel matches with those scans that are still in its patient's history."""
    if not matches:
        return
    history = load_history(session, scan_id)
    numbers = {each.uid: each.scan_id for each in history.scans}
    for pair, verdict in matches.items():
        # A mismatch with a scan that `same-eye` has joined to the others is overruled already.
        is_overruled = verdict == EyeMatch.DIFFERENT and any(
            pair <= matched_with(each, history.with_matches(matches).matches) for each in pair
        )
        if pair <= numbers.keys() and not is_overruled:
            row = dict(zip(("scan_id", "other_id"), sorted(numbers[e] for e in pair), strict=True))
            session.execute(delete(VesselMatch).filter_by(**row))
            session.add(VesselMatch(**row, verdict=verdict))


def set_neuritis(session: Session, record: int, eye: Eye, onset: date, *, happened: bool) -> None:
    """Record an episode of optic neuritis, or remove its record if `happened` is false."""
    row = {"record_id": record, "eye": eye, "onset": onset}
    existed = session.scalars(delete(Neuritis).filter_by(**row).returning(Neuritis.id)).all()
    if happened:
        session.add(Neuritis(**row, recorded_at=now(session)))
    elif not existed:
        raise UserError("No optic neuritis is on record for that eye and onset date.")
    scan_ids = session.scalars(select(Scan.id).filter_by(record_id=record))
    record_event(session, Action.NEURITIS, scan_ids, removed=not happened)
