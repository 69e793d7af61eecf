"""Claim, finish and requeue scans. Each change is one conditional UPDATE: a race has one winner."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Executable, case, select, update
from sqlalchemy.orm import Session, aliased

from ai.core.codes import Reason, ReasonCode
from ai.core.findings import Findings
from dicom_io.core.sop_classes import STUDY_CLASSES
from worker.core.enums import ScanState
from worker.db.engine import now
from worker.db.tables import Attempt, Result, Scan
from worker.trail.actions import Action
from worker.trail.writing import record_event

MAX_ATTEMPTS = 3
_WORKER_LOST = "The worker was stopped or frozen, or lost the database."
_INTERRUPTED = "The attempt was canceled: the scan was requeued or withdrawn."


@dataclass(frozen=True)
class Claim:
    """A worker's hold on a scan for one attempt, with what the analysis needs from its row."""

    scan_id: int
    attempt: int
    path: str
    sender: str
    analyze: bool

    @property
    def fence(self) -> ColumnElement[bool]:
        """SQL condition: this attempt still holds the scan. A stale worker's UPDATE fails it."""
        return (
            (Scan.id == self.scan_id)
            & (Scan.attempt == self.attempt)
            & (Scan.state == ScanState.RUNNING)
        )


_CLAIM_COLUMNS = (
    Scan.id, Scan.attempt, Scan.path, Scan.sender_ae_title, Scan.analyze,
)  # fmt: skip


def next_to_claim(session: Session, scan_id: int) -> int:
    """Return the scan to claim for a Celery message about `scan_id`. The broker has no priorities,
    so a more urgent scan may take this message, and `scan_id` then gets a new one.
    """
    moment, queued = now(session), select(Scan).filter_by(state=ScanState.QUEUED)
    if (scan := session.scalar(queued.filter_by(id=scan_id))) is None:
        return scan_id
    ahead = queued.where(Scan.priority < scan.priority, is_ready(moment))
    ahead = ahead.order_by(Scan.priority, Scan.id)
    if (first := session.scalar(ahead.limit(1).with_for_update(skip_locked=True))) is None:
        return scan_id
    scan.hints, scan.next_hint_at = 0, moment
    return first.id


def claim_scan(
    session: Session, scan_id: int, worker: str, lease: timedelta, task: str | None = None
) -> Claim | None:
    """Mark a queued scan as running, under a lease. None if it is no longer queued.

    The attempt is counted now, because a killed process cannot record it later.
    """
    started = now(session)
    row = session.execute(
        update(Scan)
        .filter_by(id=scan_id, state=ScanState.QUEUED)
        .values(
            state=ScanState.RUNNING,
            attempt=Scan.attempt + 1,
            attempts_left=Scan.attempts_left - 1,
            lease_until=started + lease,
        )
        .returning(*_CLAIM_COLUMNS)
    ).first()
    if row is None:
        return None
    session.add(
        Attempt(scan_id=scan_id, number=row.attempt, worker=worker, task=task, started_at=started)
    )
    record_event(session, Action.ATTEMPT, [scan_id], attempt=row.attempt, worker=worker)
    return Claim(*row)


def renew_lease(session: Session, claim: Claim, lease: timedelta) -> None:
    """Extend the lease, if this attempt still holds the scan."""
    session.execute(update(Scan).where(claim.fence).values(lease_until=now(session) + lease))


def finish(session: Session, claim: Claim, findings: Findings) -> bool:
    """End the attempt with this outcome. False if the attempt no longer holds the scan."""
    change = update(Scan).where(claim.fence).returning(Scan.id)
    change = change.values(
        state=findings.outcome, reason=findings.reason, reason_code=findings.reason_code
    )
    if is_held := bool(session.scalar(change.values(lease_until=None))):
        _end_attempt(session, claim, None)
    return is_held


def fail_attempt(session: Session, claim: Claim, error: str, wait: timedelta) -> bool:
    """End the attempt with an error: requeue the scan after `wait`, or fail it if no attempts are
    left. False if the attempt no longer holds the scan.
    """
    has_more = Scan.attempts_left > 0
    released = session.scalar(
        update(Scan)
        .where(claim.fence)
        .values(
            state=case((has_more, ScanState.QUEUED), else_=ScanState.FAILED),
            reason=case((has_more, error), else_=f"{MAX_ATTEMPTS} attempts failed. {error}"),
            reason_code=ReasonCode.ANALYSIS_ERROR,
            lease_until=None,
            hints=0,
            next_hint_at=now(session) + wait,
        )
        .returning(Scan.id)
    )
    if released:
        _end_attempt(session, claim, error)
        record_event(session, Action.ATTEMPT_FAILED, [claim.scan_id], attempt=claim.attempt)
    return bool(released)


def fail_scan(session: Session, claim: Claim, reason: Reason) -> None:
    """End the attempt and fail the scan without a result, as no further attempt could succeed."""
    change = update(Scan).where(claim.fence).values(state=ScanState.FAILED, lease_until=None)
    if session.scalar(
        change.values(reason=reason.text, reason_code=reason.code).returning(Scan.id)
    ):
        _end_attempt(session, claim, reason.text)
        record_event(session, Action.ATTEMPT_FAILED, [claim.scan_id], attempt=claim.attempt)


def postpone(session: Session, claim: Claim, wait: timedelta) -> None:
    """Queue the scan again for after `wait`. That is no failure, so it costs no attempt."""
    again = {"attempts_left": Scan.attempts_left + 1, "next_hint_at": now(session) + wait}
    change = update(Scan).where(claim.fence).values(state=ScanState.QUEUED, hints=0, **again)
    if session.scalar(change.values(lease_until=None).returning(Scan.id)):
        _end_attempt(session, claim, None)


def is_ready(moment: datetime) -> ColumnElement[bool]:
    """SQL condition: a queued scan is not being held back after a failure or a postponement."""
    return (Scan.hints > 0) | (Scan.next_hint_at <= moment)


def expire_leases(session: Session) -> list[int]:
    """Fail each attempt whose lease has expired, and return the IDs of their scans."""
    expired = select(*_CLAIM_COLUMNS).where(
        Scan.state == ScanState.RUNNING, Scan.lease_until < now(session)
    )
    return _reclaim(session, expired.with_for_update(skip_locked=True), _WORKER_LOST)


def fail_task(session: Session, task: str, error: str) -> list[int]:
    """Fail the attempt of a Celery task whose process died, without waiting for its lease to
    expire. Return the IDs of the scans released.
    """
    is_latest = (Attempt.scan_id == Scan.id) & (Attempt.number == Scan.attempt)
    running = select(*_CLAIM_COLUMNS).join(Attempt, is_latest)
    of_task = running.where(Scan.state == ScanState.RUNNING, Attempt.task == task)
    return _reclaim(session, of_task, error)


def _reclaim(session: Session, query: Executable, error: str) -> list[int]:
    lost = [Claim(*row) for row in session.execute(query)]
    for claim in lost:
        fail_attempt(session, claim, error, timedelta())
    return [claim.scan_id for claim in lost]


def attempts_exhausted() -> ColumnElement[bool]:
    """SQL condition: the scan failed without a result, as by using up its attempts. An unreadable
    scan also fails, but has a result that says why.
    """
    result = select(Result.id).where(Result.scan_id == Scan.id, Result.attempt == Scan.attempt)
    return (Scan.state == ScanState.FAILED) & (Scan.attempt > 0) & ~result.exists()


def retry_failed(session: Session, *where: ColumnElement[bool]) -> int:
    """Requeue and count the scans that ran out of attempts. An unreadable one stays failed.

    Queued scans that are being held back become due.
    """
    moment = now(session)
    held_back = update(Scan).where(
        Scan.state == ScanState.QUEUED, Scan.next_hint_at > moment, *where
    )
    session.execute(held_back.where(Scan.hints == 0).values(next_hint_at=moment))
    if queued := requeue(session, attempts_exhausted(), *where):
        record_event(session, Action.RETRY, queued, of="analysis")
    return len(queued)


def requeue(session: Session, *where: ColumnElement[bool]) -> list[int]:
    """Requeue the matching scans with a full set of attempts, and return their IDs."""
    moment = now(session)
    reset = {"attempts_left": MAX_ATTEMPTS, "hints": 0, "reason": None, "reason_code": None}
    return _interrupt(
        session, where, state=ScanState.QUEUED, requeued_at=moment, next_hint_at=moment, **reset
    )


def withdraw(
    session: Session, scan_id: int, reason: str, code: ReasonCode = ReasonCode.WITHDRAWN
) -> None:
    """Set a scan's state to withdrawn and end any running attempt. Its results are untouched."""
    _interrupt(
        session,
        [Scan.id == scan_id],
        state=ScanState.WITHDRAWN,
        reason=reason,
        reason_code=code,
    )


def study_is_retained() -> ColumnElement[bool]:
    """SQL condition: the scan's file is stored, and so is each tomogram and photograph of its
    study. Without its localizer, a scan could be misread.
    """
    other = aliased(Scan)
    deleted = select(other.id).where(
        other.study_instance_uid == Scan.study_instance_uid,
        other.deleted_at.is_not(None),
        other.sop_class_uid.in_(STUDY_CLASSES),
        other.conflicts_with.is_(None),
        other.replaced_by.is_(None),
    )
    return Scan.deleted_at.is_(None) & ~deleted.exists()


def _interrupt(
    session: Session, where: Iterable[ColumnElement[bool]], **values: object
) -> list[int]:
    """Update the matching scans and end their running attempts, which fences their workers."""
    changed = update(Scan).where(*where).values(lease_until=None, **values)
    scan_ids = list(session.scalars(changed.returning(Scan.id)))
    for scan_id in scan_ids:
        running = update(Attempt).filter_by(scan_id=scan_id, ended_at=None)
        session.execute(running.values(ended_at=now(session), error=_INTERRUPTED))
    return scan_ids


def _end_attempt(session: Session, claim: Claim, error: str | None) -> None:
    attempt = update(Attempt).filter_by(scan_id=claim.scan_id, number=claim.attempt)
    session.execute(attempt.values(ended_at=now(session), error=error))
