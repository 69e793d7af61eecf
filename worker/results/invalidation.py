"""Supersede wrong results, reject the reports that show them, and queue their replacements."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from ai.core.codes import Caution, CautionCode
from ai.core.findings import Findings
from worker.core.enums import ObjectKind, ScanState
from worker.db.engine import LockKind, acquire_lock
from worker.db.tables import Delivery, Result, Scan, VesselMatch
from worker.delivery.rejecting import reject_deliveries
from worker.patients.recalls import request_recalls, stop_recalls
from worker.queue.claims import requeue, study_is_retained
from worker.results.impact import Impact, find_impact
from worker.results.superseding import supersede, supersede_comparisons
from worker.storage.spool import StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

_NO_TREND = "This scan's change over time is taken back: it drew on a visit that was corrected."


@dataclass(frozen=True)
class Invalidation:
    """What was rejected, and which scans besides the invalid ones get new reports."""

    # What a PACS may hold, and whether a Rejection Note cites it.
    taken_back: dict[Delivery, bool] = field(default_factory=dict)
    redone: list[int] = field(default_factory=list)  # queued for analysis again
    left: list[int] = field(default_factory=list)  # deleted by retention, so first to be recalled


def invalidate_results(session: Session, staged: StagedFiles) -> Invalidation:
    """Supersede the results of the scan `staged.scan_id`, and replace the reports that show them.

    The caller updates the scan's own state, and runs this within `StagedFiles.transact`.
    """
    acquire_lock(session, LockKind.PATIENT)
    impact = find_impact(session, {}, [staged.scan_id])
    done = replace_reports(session, impact, staged)
    if done.redone or done.left:
        affected = [*done.redone, *done.left]
        record_event(session, Action.WITHDRAWAL, affected, for_showing=staged.scan_id)
    return done


def replace_reports(session: Session, impact: Impact, staged: StagedFiles | None) -> Invalidation:
    """Reject what `impact` makes wrong, and queue each affected scan but the invalid ones.

    Run it within `StagedFiles.transact`. Without `staged` no Rejection Note is written, which suits
    a preview that is rolled back.
    """
    affected = impact.wrong_reports | impact.incomplete
    locked = select(Scan.id).where(Scan.id.in_(affected | impact.invalid)).order_by(Scan.id)
    session.execute(locked.with_for_update())
    active = select(Scan.id).where(Scan.id.in_(affected), Scan.state != ScanState.WITHDRAWN)
    redone = set(session.scalars(active.where(study_is_retained() | ~Scan.has_current_result())))
    left = set(session.scalars(active)) - redone
    reissued, kept = redone & impact.wrong_reports, left & impact.wrong_reports
    _forget_measurements(session, impact.invalid)
    standing = update(Result).where(Result.scan_id.in_(redone), Result.is_current)
    session.execute(standing.values(reissuing=True))
    wrong = (
        supersede(session, _results_of(session, impact.invalid | reissued))
        | supersede_comparisons(session, _results_of(session, kept))
        | _deliveries_of(kept, ObjectKind.PDF)
        | _deliveries_of(kept & impact.wrong_trend, ObjectKind.SR)
        | (Delivery.scan_id.in_(kept & impact.misfiled) & Delivery.result_id.is_not(None))
    )
    requeue(session, Scan.id.in_(redone))
    _drop_trends(session, kept & impact.wrong_trend)
    request_recalls(session, left)
    return Invalidation(reject_deliveries(session, wrong, staged), sorted(redone), sorted(left))


def _forget_measurements(session: Session, scan_ids: Collection[int]) -> None:
    """Keep scans whose numbers are wrong out of every trend, and from being recalled."""
    session.execute(update(Result).where(Result.scan_id.in_(scan_ids)).values(reissuing=False))
    session.execute(delete(VesselMatch).where(VesselMatch.of(scan_ids)))
    stop_recalls(session, scan_ids)


def _results_of(session: Session, scan_ids: Collection[int]) -> Collection[int]:
    return session.scalars(select(Result.id).where(Result.scan_id.in_(scan_ids))).all()


def _drop_trends(session: Session, scan_ids: Collection[int]) -> None:
    """Remove the change over time from the results of scans that cannot be analysed again yet.
    They would otherwise go on showing the wrong visit's numbers.
    """
    current = select(Result).where(Result.scan_id.in_(scan_ids), Result.is_current)
    for result in session.scalars(current):
        findings = Findings.model_validate(result.findings)
        if findings.change or findings.not_compared:
            findings = findings.with_cautions([Caution(CautionCode.CHANGE_WITHDRAWN, _NO_TREND)])
            without: dict[str, object] = {"change": None, "not_compared": []}
            result.findings = findings.model_dump(mode="json") | without


def _deliveries_of(scan_ids: Collection[int], kind: ObjectKind) -> ColumnElement[bool]:
    return Delivery.scan_id.in_(scan_ids) & (Delivery.kind == kind)
