"""Take a scan's results back, and with them every report that shows their numbers."""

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
from worker.delivery.rejecting import reject
from worker.pipeline.comparability import may_have_been_compared
from worker.queue.claims import requeue, study_is_retained
from worker.results.superseding import supersede
from worker.storage.spool import StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event

_NO_TREND = "Its change since earlier visits is taken back, since one of them was withdrawn."


@dataclass(frozen=True)
class Invalidation:
    taken_back: dict[Delivery, bool]  # whether a note cites it
    redone: list[int]  # other scans, whose reports showed this one
    left: list[int]  # the same, but retention has deleted some of their study


def invalidate_results(session: Session, drafts: StagedFiles) -> Invalidation:
    """Of the drafts' scan, whose own state is the caller's to set."""
    scan = session.get_one(Scan, drafts.scan_id)
    acquire_lock(session, LockKind.PATIENT, scan.patient_id)
    later = _later_visits(session, scan)
    others = (later | _fellows(session, {scan.id, *later})) - {scan.id}
    locked = select(Scan.id).where(Scan.id.in_({scan.id, *others})).order_by(Scan.id)
    session.execute(locked.with_for_update())
    standing = select(Scan.id).where(Scan.id.in_(others), Scan.state != ScanState.WITHDRAWN)
    redone = list(session.scalars(standing.where(study_is_retained()).order_by(Scan.id)))
    left = set(session.scalars(standing)) - set(redone)
    results = session.scalars(select(Result.id).where(Result.scan_id.in_([scan.id, *redone])))
    wrong = (
        supersede(session, results.all())
        | _of(left, ObjectKind.PDF)
        | _of(left & later, ObjectKind.SR)
    )
    requeue(session, Scan.id.in_(redone))
    _drop_trends(session, left & later)
    if redone or left:
        record_event(session, Action.WITHDRAWAL, [*redone, *left], for_showing=scan.id)
    return Invalidation(reject(session, wrong, drafts), redone, sorted(left))


def _drop_trends(session: Session, scan_ids: Collection[int]) -> None:
    """These cannot be made again, and would go on showing the withdrawn numbers."""
    for each in session.scalars(
        select(Result).where(Result.scan_id.in_(scan_ids), Result.is_current)
    ):
        if (found := Findings.model_validate(each.findings)).change:
            found = found.with_cautions([Caution(CautionCode.CHANGE_WITHDRAWN, _NO_TREND)])
            each.findings = found.model_dump(mode="json") | {"change": None}


def _of(scan_ids: Collection[int], kind: ObjectKind) -> ColumnElement[bool]:
    return Delivery.scan_id.in_(scan_ids) & (Delivery.kind == kind)


def _later_visits(session: Session, scan: Scan) -> set[int]:
    """Those whose trend may hold it. A result that reprocessing replaced is still in the PACS."""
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


def _fellows(session: Session, scan_ids: Collection[int]) -> set[int]:
    """The eyes that they were paired with, since one page shows both."""
    pairs = select(Comparison.right_result_id, Comparison.left_result_id).where(
        Comparison.of(select(Result.id).where(Result.scan_id.in_(scan_ids)))
    )
    paired = {each for both in session.execute(pairs) for each in both}
    return set(session.scalars(select(Result.scan_id).where(Result.id.in_(paired))))
