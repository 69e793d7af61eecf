"""All that is known of one scan."""

from fastapi import HTTPException
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from dicom_io.reading.acquisition import Acquisition
from worker.audit.privacy import Deed, latest_deeds
from worker.audit.provenance import Made
from worker.audit.results import Found, acquisition_of
from worker.audit.scans import WITH_DELIVERIES, Received
from worker.console.timeline import Moment, timeline
from worker.console.visitors import Visitor
from worker.db.states import UNDELIVERED, ScanState
from worker.db.tables import Result, Scan
from worker.provenance import Particulars
from worker.trail.actions import Action


class Dossier(BaseModel, frozen=True):
    received: Received
    acquisition: Acquisition | None
    particulars: Particulars | None
    result: Found | None  # the one that stands
    made: Made | None
    fellow_scan: int | None
    report_ms: bool
    can_retry: bool
    timeline: list[Moment]
    access: list[Deed] | None  # the latest views and exports, for administrators


def scan_numbered(session: Session, number: int) -> tuple[Scan, Result | None]:
    """With the result that stands."""
    loads = WITH_DELIVERIES, selectinload(Scan.results)
    if (scan := session.scalar(select(Scan).filter_by(id=number).options(*loads))) is None:
        raise HTTPException(404, f"There is no scan {number}.")
    return scan, next((each for each in scan.results if not each.superseded), None)


def dossier(visitor: Visitor, number: int) -> Dossier:
    with visitor.database.begin() as session:
        scan, result = scan_numbered(session, number)
        pair = next((e for e in result.comparisons if not e.superseded), None) if result else None
        both = {pair.right.scan_id, pair.left.scan_id} if pair else set()
        access = latest_deeds(session, number, (Action.VIEW, Action.EXPORT), 20)
        found = Dossier(
            received=Received.of(scan),
            acquisition=acquisition_of(result) if result else None,
            particulars=result.particulars if result else None,
            result=Found.of(result) if result else None,
            made=Made.of(result) if result else None,
            fellow_scan=next(iter(both - {number}), None),
            report_ms=scan.report_ms,
            can_retry=_ran_out(scan) or any(each.state in UNDELIVERED for each in scan.deliveries),
            timeline=timeline(session, scan),
            access=access if visitor.is_administrator else None,
        )
    visitor.sees("scan", {number, *both})
    return found


def _ran_out(scan: Scan) -> bool:
    has_verdict = any(each.attempt == scan.attempt for each in scan.results)
    return scan.state == ScanState.FAILED and scan.attempt > 0 and not has_verdict
