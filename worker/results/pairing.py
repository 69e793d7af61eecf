"""Compare a visit's two eyes in the transaction that records the second, so it happens once."""

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.comparison.inter_eye import compare_eyes
from dicom_io.reading.acquisition import Reference
from worker.core.enums import ObjectKind
from worker.db.engine import now
from worker.db.tables import Comparison, Result
from worker.delivery.outbox import OutgoingFile, enqueue_deliveries
from worker.pipeline.history import MeasuredScan
from worker.pipeline.visit_reports import compare_pair
from worker.results.stored_history import StoredResult, load_history
from worker.settings.peers import Destination
from worker.storage.spool import StagedFiles


def record_comparison(
    session: Session,
    result: Result,
    new: MeasuredScan,
    header: Dataset,
    staged: StagedFiles,
    to: list[Destination],
) -> StoredResult | None:
    """Add `new` to its patient's history. If that completes a pair of eyes, record their
    comparison in place of the visit's earlier ones, enqueue its SR and return the fellow eye.

    The caller holds the patient lock, and runs this within `StagedFiles.transact`.
    """
    result.scan.acquisition = new.acquisition.model_dump(mode="json")
    history = load_history(session, result.scan_id, staged.spool.root)
    if not (both := history.pair_of(new)):
        return None
    (right, left), visit = both, [each.result_id for each in history.at_visit_of(new)]
    outdated = session.scalars(
        select(Comparison).where(Comparison.is_current, Comparison.of(visit))
    ).all()
    replaces = [Reference.model_validate(each.report) for each in outdated]
    fellow = left if right.result_id == result.id else right
    key = ObjectKind.COMPARISON, new.findings.model_dump_json(), fellow.result_id, *replaces
    report, path = staged.write_rendered(
        key, lambda: compare_pair(right, left, header, replaces)[1]
    )
    compared = compare_eyes(right.findings, left.findings)
    for each in outdated:
        each.superseded = True
    session.add(
        Comparison(
            right_result_id=right.result_id,
            left_result_id=left.result_id,
            created_at=now(session),
            verdict=compared.verdict,
            difference_um=compared.difference_um,
            findings=compared.model_dump(mode="json"),
            report=Reference.to(report).model_dump(),
        )
    )
    file = OutgoingFile(ObjectKind.COMPARISON, report.SOPInstanceUID, path)
    result.files = (result.files or {}) | {ObjectKind.COMPARISON: path}
    enqueue_deliveries(session, result.scan_id, result.id, [file], to)
    return fellow
