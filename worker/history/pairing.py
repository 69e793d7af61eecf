"""Compare the eyes in the transaction that records the second, so that it is done exactly once."""

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.reading.acquisition import Reference
from worker.db.engine import now, wait_for
from worker.db.tables import Comparison, Result
from worker.delivery.outbox import Parcel, owe
from worker.history.matching import Measured
from worker.history.reporting import compare
from worker.history.stored import history_of
from worker.settings import COMPARISON, Destination
from worker.spool import Spool

_PATIENT_LOCK = 0


def pair(
    session: Session,
    result: Result,
    new: Measured,
    header: Dataset,
    spool: Spool,
    to: list[Destination],
) -> Measured | None:
    """Record `new` in its patient's history. If that completes a pair, owe its comparison, and
    return the other eye.
    """
    result.scan.acquisition = new.acquisition.model_dump(mode="json")
    wait_for_patient(session, result.scan.patient_id)
    history = history_of(session, result.scan_id, spool.root)
    if not (both := history.pair_of(new)):
        return None
    (right, left), visit = both, [each.result_id for each in history.at_visit_of(new)]
    outdated = session.scalars(
        select(Comparison).filter_by(superseded=False).where(Comparison.of(visit))
    ).all()
    replaces = [Reference.model_validate(each.report) for each in outdated]
    found, report = compare(right, left, header, replaces)
    for each in outdated:
        each.superseded = True
    session.add(
        Comparison(
            right_result_id=right.result_id,
            left_result_id=left.result_id,
            created_at=now(session),
            verdict=found.verdict,
            difference_um=found.difference_um,
            findings=found.model_dump(mode="json"),
            report=Reference.to(report).model_dump(),
        )
    )
    parcel = Parcel(COMPARISON, report.SOPInstanceUID, spool.keep_result(report))
    owe(session, result.scan_id, result.id, [parcel], to)
    return left if right.result_id == result.id else right


def wait_for_patient(session: Session, patient_id: str) -> None:
    """Or two workers would each miss the other's eye."""
    wait_for(session, _PATIENT_LOCK, patient_id)
