"""Every change of a scan's state. Each is one conditional UPDATE, so races have one winner."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, Executable, case, select, update
from sqlalchemy.orm import Session, aliased

from ai.codes import ReasonCode
from ai.findings import Findings
from dicom_io.product import VERSION
from worker.db.engine import now
from worker.db.tables import Attempt, Measurement, Result, Scan
from worker.delivery.outbox import Parcel, owe
from worker.enums import ScanState
from worker.jobs.superseding import supersede
from worker.settings import Destination
from worker.trail.actions import Action
from worker.trail.writing import note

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
    note(session, Action.ATTEMPT, [scan_id], attempt=row.attempt, worker=worker)
    return Claim(*row)


def renew(session: Session, held: Claim, lease: timedelta) -> None:
    session.execute(update(Scan).where(held.held).values(lease_until=now(session) + lease))


def finish(
    session: Session, held: Claim, findings: Findings, parcels: list[Parcel], to: list[Destination]
) -> Result | None:
    """Record the result and what is owed. None if the scan has passed to another worker."""
    done = (
        update(Scan)
        .where(held.held)
        .values(state=findings.outcome, reason=findings.reason, reason_code=findings.reason_code)
    )
    if not (sha256 := session.scalar(done.values(lease_until=None).returning(Scan.sha256))):
        return None
    _end_attempt(session, held, None)
    standing = select(Result.id).where(Result.scan_id == held.scan_id, Result.is_current)
    if earlier := session.scalars(standing).all():
        supersede(session, earlier)
    result = Result(
        scan_id=held.scan_id,
        attempt=held.attempt,
        created_at=now(session),
        outcome=findings.outcome,
        eye=findings.eye,
        quality_passed=findings.quality.passed,
        ms_outcome=findings.ms.outcome,
        segmenter_sha256=findings.models and findings.models.segmenter_sha256,
        classifier_sha256=findings.models and findings.models.classifier_sha256,
        software_version=VERSION,
        input_sha256=sha256,
        findings=findings.model_dump(mode="json"),
        measurements=[Measurement(**asdict(each)) for each in findings.measurements()],
    )
    session.add(result)
    session.flush()
    owe(session, held.scan_id, result.id, parcels, to)
    note(
        session,
        Action.RESULT,
        [held.scan_id],
        attempt=held.attempt,
        outcome=findings.outcome,
        segmenter=result.segmenter_sha256,
        classifier=result.classifier_sha256,
        version=VERSION,
    )
    return result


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
        note(session, Action.ATTEMPT_FAILED, [held.scan_id], attempt=held.attempt)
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
        note(session, Action.RETRY, queued, of="analysis")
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


def is_whole() -> ColumnElement[bool]:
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
