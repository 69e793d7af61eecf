"""Supersede results that were replaced or turned out to be wrong. Their rows are always kept."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, select, update
from sqlalchemy.orm import Session

from worker.db.tables import Comparison, Delivery, Result
from worker.delivery.outbox import cancel


def supersede(session: Session, result_ids: Collection[int]) -> ColumnElement[bool]:
    """Mark results and their inter-eye comparisons as superseded, and cancel what is undelivered of
    them. Return an SQL condition that selects all their deliveries.
    """
    outdated = update(Result).where(Result.id.in_(result_ids))
    session.execute(outdated.values(superseded=True, review_rank=None))
    own = _of_scans(session, result_ids) & Delivery.result_id.in_(result_ids)
    cancel(session, deliveries := own | supersede_comparisons(session, result_ids))
    return deliveries


def supersede_comparisons(session: Session, result_ids: Collection[int]) -> ColumnElement[bool]:
    """Mark these results' inter-eye comparisons as superseded. Return an SQL condition that selects
    the deliveries of their SRs.
    """
    outdated = update(Comparison).where(Comparison.of(result_ids)).values(superseded=True)
    eyes = (Comparison.right_result_id, Comparison.left_result_id)
    pairs = session.execute(outdated.returning(Comparison.report, *eyes)).all()
    reports = [report["instance_uid"] for report, *_ in pairs]
    involved = {each for _, *both in pairs for each in both}
    return _of_scans(session, involved) & Delivery.sop_instance_uid.in_(reports)


def _of_scans(session: Session, result_ids: Collection[int]) -> ColumnElement[bool]:
    """SQL condition that narrows a search of deliveries by their indexed scan ID."""
    scans = select(Result.scan_id).where(Result.id.in_(result_ids))
    return Delivery.scan_id.in_(session.scalars(scans).all())
