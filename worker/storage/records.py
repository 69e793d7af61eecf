"""The files in the spool that the database records."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.core.enums import ObjectKind
from worker.db.tables import Delivery, Result, Scan


def files_of(session: Session, scan_ids: Collection[int]) -> set[str]:
    """Return the spool paths that the database records for these scans: sources and results."""
    return set(owners_of_files(session, scan_ids))


def owners_of_files(session: Session, scan_ids: Collection[int]) -> dict[str, int]:
    """Map each spool path that the database records for these scans to its scan."""
    sources = select(Scan.path, Scan.id).where(Scan.id.in_(scan_ids), Scan.deleted_at.is_(None))
    results = select(Result.files, Result.scan_id).where(Result.scan_id.in_(scan_ids))
    outgoing = select(Delivery.path, Delivery.scan_id).where(
        Delivery.scan_id.in_(scan_ids),
        Delivery.kind != ObjectKind.SOURCE,
        Delivery.identity.is_(None),
    )
    made = {
        path: scan for files, scan in session.execute(results) for path in (files or {}).values()
    }
    return dict(session.execute(sources).all()) | dict(session.execute(outgoing).all()) | made
