"""Send scans and their current results again, or to a destination that never had them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from dicom_io.core.product import PRODUCT
from worker.admin.selection import Selection
from worker.core.enums import RESULT_KINDS, DeliveryState, ObjectKind, Priority, ScanState
from worker.db.engine import Database
from worker.db.tables import Delivery, Result, Scan
from worker.delivery import outbox
from worker.delivery.outbox import OutgoingFile
from worker.settings.model import Settings
from worker.settings.peers import Destination
from worker.trail.actions import Action
from worker.trail.writing import record_event


@dataclass
class Resent:
    objects: int = 0
    deleted: int = 0  # scans that lack some or all of their files


def resend(settings: Settings, database: Database, chosen: Selection, to: str | None) -> Resent:
    """A destination that is named gets them whatever their route was."""
    named, done = [settings.destination(to)] if to else None, Resent()
    which = [Scan.conflicts_with.is_(None), Scan.state != ScanState.WITHDRAWN]
    chosen.check(database)
    with database.begin() as session:
        names = [each.name for each in named or settings.destinations]
        revived = outbox.send_again(
            session, chosen.deliveries(), Delivery.destination.in_(names), _canceled_corrections()
        )
        if revived:
            record_event(session, Action.RESEND, revived, to=to, objects=len(revived))
        done.objects = len(revived)
    for page in chosen.pages(database, *which):
        with database.begin() as session:
            scans = select(Scan).where(Scan.id.in_(page), *which).order_by(Scan.id)
            for scan in session.scalars(scans.with_for_update()).all():
                result = scan.current_result
                lost = result and result.segmenter_sha256 and not result.files
                done.deleted += bool(scan.deleted_at or lost)
                places = named or outbox.on_route(settings.destinations, scan.destinations)
                owed = sum(
                    _owe(session, scan, result_id, parcel, place)
                    for result_id, parcel in _parcels(scan, result)
                    for place in places
                )
                if owed:
                    record_event(session, Action.RESEND, [scan.id], to=to, objects=owed)
                done.objects += owed
    return done


def _canceled_corrections() -> ColumnElement[bool]:
    """Rejection notes, and the sources of withdrawn scans: no current result leads to these."""
    withdrawn = select(Scan.id).filter_by(state=ScanState.WITHDRAWN, deleted_at=None)
    is_note = (Delivery.kind == ObjectKind.REJECTION) & Delivery.identity.is_(None)
    is_source = (Delivery.kind == ObjectKind.SOURCE) & Delivery.scan_id.in_(withdrawn)
    return (Delivery.state == DeliveryState.CANCELED) & (is_note | is_source)


def _parcels(scan: Scan, result: Result | None) -> Iterator[tuple[int | None, OutgoingFile]]:
    if not scan.deleted_at and scan.manufacturer != PRODUCT:
        yield None, OutgoingFile(ObjectKind.SOURCE, scan.sop_instance_uid, scan.path)
    if result is None:
        return
    standing = {each.report["instance_uid"] for each in result.comparisons if each.is_current}
    rejected = {each.path for each in scan.deliveries if each.rejected}
    for kind in (*RESULT_KINDS, ObjectKind.COMPARISON):
        path = (result.files or {}).get(kind)
        if (
            path
            and path not in rejected
            and (kind != ObjectKind.COMPARISON or Path(path).stem in standing)
        ):
            yield result.id, OutgoingFile(kind, Path(path).stem, path)


def _owe(
    session: Session, scan: Scan, result_id: int | None, parcel: OutgoingFile, to: Destination
) -> bool:
    if not to.takes(parcel.kind):
        return False
    priority = max(scan.priority, Priority.LOW)
    same = select(Delivery).filter_by(path=parcel.path, destination=to.name)
    if row := session.scalar(same):
        row.priority = priority
        outbox.send_again(session, Delivery.id == row.id)
    else:
        outbox.add(session, scan.id, result_id, parcel, to.name, priority)
    return True
