"""Invalidate a scan's results, and every report of another scan that shows their numbers."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from ai.core.codes import Caution, CautionCode
from ai.core.findings import Findings
from dicom_io.reading.acquisition import Acquisition
from worker.core.enums import ObjectKind, ScanState
from worker.db.engine import LockKind, acquire_lock
from worker.db.tables import Comparison, Delivery, Result, Scan
from worker.delivery.rejecting import reject_deliveries
from worker.pipeline.comparability import may_have_been_compared
from worker.queue.claims import requeue, study_is_retained
from worker.results.superseding import supersede
from worker.storage.spool import StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

_NO_TREND = "This scan's change over time is taken back, because an earlier visit was withdrawn."


@dataclass(frozen=True)
class Invalidation:
    """What `invalidate_results` rejected, and which other scans it affected."""

    taken_back: dict[Delivery, bool]  # what a PACS may hold, and whether a Rejection Note cites it
    redone: list[int]  # other scans whose reports showed this one, now queued for analysis again
    left: list[int]  # such scans that cannot be queued: retention has deleted part of their study


def invalidate_results(session: Session, staged: StagedFiles) -> Invalidation:
    """Supersede the results of the scan `staged.scan_id`, and reject the reports that show them.

    Later visits and fellow eyes whose reports show its numbers are queued for analysis again. The
    caller updates the scan's own state, and runs this within `StagedFiles.transact`.
    """
    scan = session.get_one(Scan, staged.scan_id)
    acquire_lock(session, LockKind.PATIENT, scan.patient_id)
    later = _later_visits(session, scan)
    others = (later | _paired_scans(session, {scan.id, *later})) - {scan.id}
    locked = select(Scan.id).where(Scan.id.in_({scan.id, *others})).order_by(Scan.id)
    session.execute(locked.with_for_update())
    active = select(Scan.id).where(Scan.id.in_(others), Scan.state != ScanState.WITHDRAWN)
    redone = list(session.scalars(active.where(study_is_retained()).order_by(Scan.id)))
    left = set(session.scalars(active)) - set(redone)
    results = session.scalars(select(Result.id).where(Result.scan_id.in_([scan.id, *redone])))
    invalid = (
        supersede(session, results.all())
        | _deliveries_of(left, ObjectKind.PDF)
        | _deliveries_of(left & later, ObjectKind.SR)
    )
    requeue(session, Scan.id.in_(redone))
    _drop_trends(session, left & later)
    if redone or left:
        record_event(session, Action.WITHDRAWAL, [*redone, *left], for_showing=scan.id)
    return Invalidation(reject_deliveries(session, invalid, staged), redone, sorted(left))


def _drop_trends(session: Session, scan_ids: Collection[int]) -> None:
    """Remove the change over time from the results of scans that cannot be analysed again. They
    would otherwise go on showing the withdrawn numbers.
    """
    current = select(Result).where(Result.scan_id.in_(scan_ids), Result.is_current)
    for result in session.scalars(current):
        if (findings := Findings.model_validate(result.findings)).change:
            findings = findings.with_cautions([Caution(CautionCode.CHANGE_WITHDRAWN, _NO_TREND)])
            result.findings = findings.model_dump(mode="json") | {"change": None}


def _deliveries_of(scan_ids: Collection[int], kind: ObjectKind) -> ColumnElement[bool]:
    return Delivery.scan_id.in_(scan_ids) & (Delivery.kind == kind)


def _later_visits(session: Session, scan: Scan) -> set[int]:
    """Find the later scans of the same eye whose change over time may include this scan. Superseded
    results count too, because one that reprocessing replaced is still in the PACS.
    """
    own = scan.acquisition and Acquisition.model_validate(scan.acquisition)
    if not (own and own.day and scan.patient_id):
        return set()
    rows = select(Scan.id, Scan.acquisition, Result.findings).join(Result.scan)
    rows = rows.where(Scan.patient_id == scan.patient_id, Result.eye == own.eye)
    with_trend = {
        scan_id: Acquisition.model_validate(acquisition)
        for scan_id, acquisition, findings in session.execute(rows)
        if findings.get("change")
    }
    return {
        scan_id
        for scan_id, other in with_trend.items()
        if may_have_been_compared(other, own) and (other.day or own.day) > own.day
    }


def _paired_scans(session: Session, scan_ids: Collection[int]) -> set[int]:
    """Find both scans of each inter-eye comparison that involves these: one PDF shows both eyes."""
    pairs = select(Comparison.right_result_id, Comparison.left_result_id).where(
        Comparison.of(select(Result.id).where(Result.scan_id.in_(scan_ids)))
    )
    paired = {each for both in session.execute(pairs) for each in both}
    return set(session.scalars(select(Result.scan_id).where(Result.id.in_(paired))))
