"""All that is known of one scan."""

from fastapi import HTTPException
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload
from sqlalchemy.orm.interfaces import ORMOption

from dicom_io.reading.acquisition import Acquisition
from worker.audit.privacy import TrailEventRow, latest_events
from worker.audit.provenance import ProvenanceRow
from worker.audit.results import Found, acquisition_of
from worker.audit.scans import WITH_DELIVERIES, Received
from worker.console.timeline import Moment, timeline
from worker.console.visitors import Visitor
from worker.core.enums import UNDELIVERED
from worker.core.provenance import ScanMetadata
from worker.db.tables import Result, Scan
from worker.queue.claims import ran_out
from worker.trail.actions import Action

_ACCESS = (Action.VIEW, Action.EXPORT)


class ScanDetail(BaseModel, frozen=True):
    received: Received
    acquisition: Acquisition | None
    particulars: ScanMetadata | None
    result: Found | None  # the one that stands
    made: ProvenanceRow | None
    fellow_scan: int | None
    report_ms: bool
    can_retry: bool
    timeline: list[Moment]
    access: list[TrailEventRow] | None  # the latest views and exports, for administrators


def scan_numbered(session: Session, number: int, *also: ORMOption) -> tuple[Scan, Result | None]:
    """With the result that stands."""
    loads = selectinload(Scan.results), *also
    if (scan := session.scalar(select(Scan).filter_by(id=number).options(*loads))) is None:
        raise HTTPException(404, f"There is no scan {number}.")
    return scan, scan.current_result


def load_scan_detail(visitor: Visitor, number: int) -> ScanDetail:
    with visitor.database.begin() as session:
        scan, result = scan_numbered(session, number, WITH_DELIVERIES)
        pair = result.current_comparison if result else None
        both = {pair.right.scan_id, pair.left.scan_id} if pair else set()
        has_run_out = session.scalar(select(Scan.id).where(Scan.id == number, ran_out()))
        is_owed = any(each.state in UNDELIVERED for each in scan.deliveries)
        found = ScanDetail(
            received=Received.of(scan),
            acquisition=acquisition_of(result) if result else None,
            particulars=result.particulars if result else None,
            result=Found.of(result) if result else None,
            made=ProvenanceRow.of(result) if result else None,
            fellow_scan=next(iter(both - {number}), None),
            report_ms=scan.report_ms,
            can_retry=bool(has_run_out) or is_owed,
            timeline=timeline(session, scan),
            access=latest_events(session, number, _ACCESS, 20)
            if visitor.is_administrator
            else None,
        )
    visitor.sees("scan", {number, *both})
    return found
