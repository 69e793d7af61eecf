"""Send scans and their current results again, or to a destination that never had them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, selectinload

from dicom_io.core.product import PRODUCT
from worker.admin.selection import Selection
from worker.core.enums import (
    RESULT_KINDS,
    WITHDRAWAL_KINDS,
    DeliveryState,
    ObjectKind,
    Priority,
    ScanState,
)
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Comparison, Delivery, Result, Scan
from worker.delivery import outbox
from worker.delivery.outbox import OutgoingFile
from worker.settings.model import Settings
from worker.trail.actions import Action
from worker.trail.writing import record_event

_WITH_FILES = (
    selectinload(Scan.deliveries),
    selectinload(Scan.results).options(selectinload(Result.comparisons)),
)


class _Owned(NamedTuple):
    """A file, with its scan and the ID of any result."""

    scan: Scan
    result_id: int | None
    file: OutgoingFile


@dataclass
class ResendCounts:
    objects: int = 0
    deleted: int = 0  # scans with some or all of their files deleted by retention


def resend(
    settings: Settings, database: Database, scans: Selection, to: str | None
) -> ResendCounts:
    """Queue the selected scans' sources and current results again, at low priority.

    They go to the destination `to`, whatever their route, or else to their route's destinations.
    """
    named, done = [settings.destination(to)] if to else None, ResendCounts()
    which = [Scan.conflicts_with.is_(None), Scan.state != ScanState.WITHDRAWN]
    scans.check(database)
    comparisons = set[int]()  # either eye's resend takes their inter-eye report along, once
    with database.begin() as session:
        names = [each.name for each in named or settings.destinations]
        requeued = outbox.requeue_deliveries(
            session, scans.deliveries(), Delivery.destination.in_(names), _canceled_corrections()
        )
        if requeued:
            record_event(session, Action.RESEND, requeued, to=to, objects=len(requeued))
        done.objects = len(requeued)
    for page in scans.pages(database, *which):
        with database.begin() as session:
            acquire_lock(session, LockKind.PATIENT)  # a correction locks its scans in another order
            query = select(Scan).where(Scan.id.in_(page), *which).order_by(Scan.id)
            sending: list[tuple[_Owned, str]] = []
            for scan in session.scalars(query.options(*_WITH_FILES).with_for_update()).all():
                result = scan.current_result
                lost = result and result.segmenter_sha256 and not result.files
                done.deleted += bool(scan.deleted_at or lost)
                destinations = named or outbox.filter_by_route(
                    settings.destinations, scan.destinations
                )
                files = list(_files_to_send(scan, result))
                if result and (pair := result.current_comparison) and pair.id not in comparisons:
                    comparisons.add(pair.id)
                    files += _comparison_file(pair)
                wanted = [
                    (e, at.name) for e in files for at in destinations if at.receives(e.file.kind)
                ]
                if wanted:
                    record_event(session, Action.RESEND, [scan.id], to=to, objects=len(wanted))
                sending += wanted
            _enqueue(session, sending)
            done.objects += len(sending)
    return done


def _canceled_corrections() -> ColumnElement[bool]:
    """SQL condition for canceled notes and notices, and canceled sources of withdrawn scans.

    They belong to no current result, so `resend` has to look for them separately.
    """
    withdrawn = select(Scan.id).filter_by(
        state=ScanState.WITHDRAWN, deleted_at=None, replaced_by=None
    )
    is_note = Delivery.kind.in_(WITHDRAWAL_KINDS) & Delivery.identity.is_(None)
    is_source = (Delivery.kind == ObjectKind.SOURCE) & Delivery.scan_id.in_(withdrawn)
    return (Delivery.state == DeliveryState.CANCELED) & (is_note | is_source)


def _files_to_send(scan: Scan, result: Result | None) -> Iterator[_Owned]:
    """Yield a scan's source, and its current result's files that were not rejected."""
    if not scan.deleted_at and scan.manufacturer != PRODUCT:
        yield _Owned(scan, None, OutgoingFile(ObjectKind.SOURCE, scan.sop_instance_uid, scan.path))
    for kind in RESULT_KINDS:
        yield from _result_file(result, kind) if result and not result.held else ()


def _comparison_file(pair: Comparison) -> Iterator[_Owned]:
    """Yield the inter-eye SR, which is among the files of the eye that was analysed second."""
    for eye in (pair.right, pair.left):
        files = _result_file(eye, ObjectKind.COMPARISON)
        yield from (e for e in files if e.file.sop_instance_uid == pair.report["instance_uid"])


def _result_file(result: Result, kind: ObjectKind) -> Iterator[_Owned]:
    path = (result.files or {}).get(kind)
    if path and not any(each.rejected for each in result.scan.deliveries if each.path == path):
        yield _Owned(result.scan, result.id, OutgoingFile(kind, Path(path).stem, path))


def _enqueue(session: Session, sending: list[tuple[_Owned, str]]) -> None:
    """Queue each file for the named destination, at low priority.

    Those that were sent there before are requeued in one statement, to keep the transaction short.
    """
    again = []
    for (scan, result_id, file), to in sending:
        priority = max(scan.priority, Priority.LOW)
        earlier = (e for e in scan.deliveries if (e.path, e.destination) == (file.path, to))
        if row := next(earlier, None):
            row.priority = priority
            again.append(row.id)
        else:
            outbox.enqueue_delivery(session, scan.id, result_id, file, to, priority)
    session.flush()
    session.expunge_all()  # or the update would compare each loaded row with each of these IDs
    outbox.requeue_deliveries(session, Delivery.id.in_(again))
