"""Every change of a scan's state. Each is one conditional UPDATE, so races have one winner."""

from dataclasses import asdict, dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, case, select, update
from sqlalchemy.orm import Session

from ai.findings import Findings
from dicom_io.product import VERSION
from worker.db.engine import now
from worker.db.states import ScanState
from worker.db.tables import Attempt, Measurement, Result, Scan
from worker.delivery.outbox import Parcel, owe
from worker.settings import Destination

MOST_ATTEMPTS = 3
_WORKER_LOST = "The worker was stopped, crashed or ran past its time limit."


@dataclass(frozen=True)
class Claim:
    scan_id: int
    attempt: int
    path: str
    report_ms: bool
    sender: str

    @property
    def held(self) -> ColumnElement[bool]:
        return (
            (Scan.id == self.scan_id)
            & (Scan.attempt == self.attempt)
            & (Scan.state == ScanState.RUNNING)
        )


_CLAIM_COLUMNS = (Scan.id, Scan.attempt, Scan.path, Scan.report_ms, Scan.sender_ae_title)


def claim(session: Session, scan_id: int, worker: str, lease: timedelta) -> Claim | None:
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
    session.add(Attempt(scan_id=scan_id, number=row.attempt, worker=worker, started_at=started))
    return Claim(*row)


def renew(session: Session, held: Claim, lease: timedelta) -> None:
    session.execute(update(Scan).where(held.held).values(lease_until=now(session) + lease))


def finish(
    session: Session, held: Claim, findings: Findings, parcels: list[Parcel], to: list[Destination]
) -> Result | None:
    """Record the result and what is owed. None if the scan has passed to another worker."""
    done = update(Scan).where(held.held).values(state=findings.outcome, reason=findings.reason)
    if not session.scalar(done.values(lease_until=None).returning(Scan.id)):
        return None
    _end_attempt(session, held, None)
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
        findings=findings.model_dump(mode="json"),
        files={parcel.kind: parcel.path for parcel in parcels},
        measurements=[Measurement(**asdict(each)) for each in findings.measurements()],
    )
    session.add(result)
    session.flush()
    owe(session, held.scan_id, result.id, parcels, to)
    return result


def give_up(session: Session, held: Claim, error: str, wait: timedelta) -> None:
    """Queue the scan again after `wait`, or fail it if that was its last attempt."""
    has_more = Scan.attempts_left > 0
    released = session.scalar(
        update(Scan)
        .where(held.held)
        .values(
            state=case((has_more, ScanState.QUEUED), else_=ScanState.FAILED),
            reason=case((has_more, error), else_=f"{MOST_ATTEMPTS} attempts failed. {error}"),
            lease_until=None,
            hints=0,
            next_hint_at=now(session) + wait,
        )
        .returning(Scan.id)
    )
    if released:
        _end_attempt(session, held, error)


def expire_leases(session: Session) -> list[int]:
    expired = select(*_CLAIM_COLUMNS).where(
        Scan.state == ScanState.RUNNING, Scan.lease_until < now(session)
    )
    lost = [Claim(*row) for row in session.execute(expired.with_for_update())]
    for held in lost:
        give_up(session, held, _WORKER_LOST, timedelta())
    return [held.scan_id for held in lost]


def retry_failed(session: Session) -> int:
    """Queue again the scans that ran out of attempts. One that cannot be read stays failed."""
    has_verdict = select(Result.id).where(Result.scan_id == Scan.id, ~Result.superseded).exists()
    again = (
        update(Scan)
        .where(Scan.state == ScanState.FAILED, Scan.conflicts_with.is_(None), ~has_verdict)
        .values(state=ScanState.QUEUED, attempts_left=MOST_ATTEMPTS, next_hint_at=now(session))
    )
    return len(session.scalars(again.returning(Scan.id)).all())


def _end_attempt(session: Session, held: Claim, error: str | None) -> None:
    attempt = update(Attempt).filter_by(scan_id=held.scan_id, number=held.attempt)
    session.execute(attempt.values(ended_at=now(session), error=error))
