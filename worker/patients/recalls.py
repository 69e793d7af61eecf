"""Ask for a deleted scan's study back from a PACS. The listener role does the fetching."""

from collections.abc import Iterable

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from worker.core.enums import StepState
from worker.db.engine import now
from worker.db.tables import Delivery, Recall, Result


def request_recalls(session: Session, scan_ids: Iterable[int], waiting: int | None = None) -> None:
    """Recall these scans for the trend of the scan `waiting`, or else to analyse them again."""
    pending = select(Recall.id).filter_by(waiting_id=waiting, state=StepState.PENDING)
    for scan_id in sorted(scan_ids):
        if not session.scalar(pending.filter_by(scan_id=scan_id)):
            at = now(session)
            session.add(
                Recall(scan_id=scan_id, waiting_id=waiting, requested_at=at, next_try_at=at)
            )


def stop_recalls(session: Session, scan_ids: Iterable[int]) -> None:
    pending = update(Recall).where(Recall.scan_id.in_(scan_ids), Recall.state == StepState.PENDING)
    session.execute(pending.values(state=StepState.STOPPED))


def select_unreplaced() -> Select[int]:
    """Select the scans whose current reports are rejected, and whose recall has failed."""
    recalled = select(Recall.scan_id).filter_by(waiting_id=None)
    rejected = select(Delivery.id).where(Delivery.scan_id == Result.scan_id, Delivery.rejected)
    return select(Result.scan_id).where(
        Result.scan_id.in_(recalled.filter_by(state=StepState.FAILED)),
        Result.scan_id.not_in(recalled.filter_by(state=StepState.PENDING)),
        Result.is_current,
        rejected.where(Delivery.result_id == Result.id).exists(),
    )
