"""Every change of a scan's state. Each is one conditional UPDATE, so races have one winner."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Executable, case, select, update
from sqlalchemy.orm import Session, aliased

from ai.core.codes import ReasonCode
from ai.core.findings import Findings
from worker.core.enums import ScanState
from worker.db.engine import now
from worker.db.tables import Attempt, Result, Scan
from worker.trail.actions import Action
from worker.trail.writing import record_event

MOST_ATTEMPTS = 3
_WORKER_LOST = "The worker was stopped or frozen, or lost the database."


@dataclass(frozen=True)
class Claim:
    scan_id: int
    attempt: int
    path: str
    report_ms: bool
    sender: str
    analyze: bool

    @property
    def held(self) -> ColumnElement[bool]:
        return (
            (Scan.id == self.scan_id)
            & (Scan.attempt == self.attempt)
            & (Scan.state == ScanState.RUNNING)
        )


_CLAIM_COLUMNS = (
    Scan.id,
    Scan.attempt,
    Scan.path,
    Scan.report_ms,
    Scan.sender_ae_title,
    Scan.analyze,
)


def first_in_line(session: Session, hinted: int) -> int:
    """The broker knows no priorities, so a more urgent scan takes the turn of the hinted one."""
    moment, queued = now(session), select(Scan).filter_by(state=ScanState.QUEUED)
    if (own := session.scalar(queued.filter_by(id=hinted))) is None:
        return hinted
    is_ready = (Scan.hints > 0) | (Scan.next_hint_at <= moment)
    ahead = queued.where(Scan.priority < own.priority, is_ready).order_by(Scan.priority, Scan.id)
    if (first := session.scalar(ahead.limit(1).with_for_update(skip_locked=True))) is None:
        return hinted
    own.hints, own.next_hint_at = 0, moment
    return first.id


def claim(
    session: Session, scan_id: int, worker: str, lease: timedelta, task: str | None = None
) -> Claim | None:
    """The attempt is counted now, because a killed process records nothing later."""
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


def renew(session: Session, held: Claim, lease: timedelta) -> None:
    session.execute(update(Scan).where(held.held).values(lease_until=now(session) + lease))


def finish(session: Session, held: Claim, findings: Findings) -> bool:
    """End the attempt with this outcome. False if the scan has passed to another worker."""
    done = update(Scan).where(held.held).returning(Scan.id)
    done = done.values(
        state=findings.outcome, reason=findings.reason, reason_code=findings.reason_code
    )
    if is_held := bool(session.scalar(done.values(lease_until=None))):
        _end_attempt(session, held, None)
    return is_held


def give_up(session: Session, held: Claim, error: str, wait: timedelta) -> bool:
    """Queue the scan again after `wait`, or fail it if that was its last attempt. False if it had
    passed to another worker.
    """
    has_more = Scan.attempts_left > 0
    released = session.scalar(
        update(Scan)
        .where(held.held)
        .values(
            state=case((has_more, ScanState.QUEUED), else_=ScanState.FAILED),
            reason=case((has_more, error), else_=f"{MOST_ATTEMPTS} attempts failed. {error}"),
            reason_code=ReasonCode.ANALYSIS_ERROR,
            lease_until=None,
            hints=0,
            next_hint_at=now(session) + wait,
        )
        .returning(Scan.id)
    )
    if released:
        _end_attempt(session, held, error)
        record_event(session, Action.ATTEMPT_FAILED, [held.scan_id], attempt=held.attempt)
    return bool(released)


def expire_leases(session: Session) -> list[int]:
    expired = select(*_CLAIM_COLUMNS).where(
        Scan.state == ScanState.RUNNING, Scan.lease_until < now(session)
    )
    return _take_back(session, expired.with_for_update(skip_locked=True), _WORKER_LOST)


def lose_task(session: Session, task: str, error: str) -> list[int]:
    """A worker knows at once that one of its processes is gone, and why."""
    its_attempt = (Attempt.scan_id == Scan.id) & (Attempt.number == Scan.attempt)
    running = select(*_CLAIM_COLUMNS).join(Attempt, its_attempt)
    its_own = running.where(Scan.state == ScanState.RUNNING, Attempt.task == task)
    return _take_back(session, its_own, error)


def _take_back(session: Session, claims: Executable, error: str) -> list[int]:
    lost = [Claim(*row) for row in session.execute(claims)]
    for held in lost:
        give_up(session, held, error, timedelta())
    return [held.scan_id for held in lost]


def ran_out() -> ColumnElement[bool]:
    """Of attempts. A scan that cannot be read has a result that says so."""
    verdict = select(Result.id).where(Result.scan_id == Scan.id, Result.attempt == Scan.attempt)
    return (Scan.state == ScanState.FAILED) & (Scan.attempt > 0) & ~verdict.exists()


def retry_failed(session: Session, *which: ColumnElement[bool]) -> int:
    """Queue again the scans that ran out of attempts. One that cannot be read stays failed."""
    if queued := requeue(session, ran_out(), *which):
        record_event(session, Action.RETRY, queued, of="analysis")
    return len(queued)


def requeue(session: Session, *which: ColumnElement[bool]) -> list[int]:
    moment = now(session)
    fresh = {"attempts_left": MOST_ATTEMPTS, "hints": 0, "next_hint_at": moment}
    return _interrupt(
        session,
        which,
        state=ScanState.QUEUED,
        reason=None,
        reason_code=None,
        requeued_at=moment,
        **fresh,
    )


def withdraw(session: Session, scan_id: int, reason: str) -> None:
    _interrupt(
        session,
        [Scan.id == scan_id],
        state=ScanState.WITHDRAWN,
        reason=reason,
        reason_code=ReasonCode.WITHDRAWN,
    )


def study_is_retained() -> ColumnElement[bool]:
    """Whether we still hold all of a scan's study. Without its localizer it could be misread."""
    other = aliased(Scan)
    gone = select(other.id).where(
        other.study_instance_uid == Scan.study_instance_uid, other.deleted_at.is_not(None)
    )
    return ~gone.exists()


def _interrupt(
    session: Session, which: Iterable[ColumnElement[bool]], **values: object
) -> list[int]:
    """A worker that has one of them finds its fence closed."""
    changed = update(Scan).where(*which).values(lease_until=None, **values)
    scan_ids = list(session.scalars(changed.returning(Scan.id)))
    for scan_id in scan_ids:
        running = update(Attempt).filter_by(scan_id=scan_id, ended_at=None)
        session.execute(running.values(ended_at=now(session), error="It was called off."))
    return scan_ids


def _end_attempt(session: Session, held: Claim, error: str | None) -> None:
    attempt = update(Attempt).filter_by(scan_id=held.scan_id, number=held.attempt)
    session.execute(attempt.values(ended_at=now(session), error=error))
