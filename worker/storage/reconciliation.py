"""Ask the database whether a marked file should exist."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.network.callers import CannotKeepError
from worker.core.enums import ObjectKind, ScanState
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Delivery, Result, Scan
from worker.storage.spool import SCANS, Mark, Spool

_LONGEST_WAIT_S = 30


@contextmanager
def changing_scans(database: Database, spool: Spool) -> Iterator[Session]:
    """A scan's name can come again, so its file comes or goes only in here."""
    if not spool.changing_scans.acquire(timeout=_LONGEST_WAIT_S):
        raise CannotKeepError("The database is not answering.")
    try:
        with database.begin() as session:
            acquire_lock(session, LockKind.ARRIVALS)  # a commit whose connection broke may yet land
            yield session
    finally:
        spool.changing_scans.release()


def reconcile_files(
    database: Database, spool: Spool, marks: Iterable[Mark], *, ours: bool = False
) -> None:
    """Result files. Unless they are ours, those of an attempt that is still running are left."""
    by_scan: dict[int, list[Mark]] = {}
    for mark in marks:
        by_scan.setdefault(mark.scan_id, []).append(mark)
    for scan_id, its_marks in by_scan.items():
        with database.begin() as session:
            # Whoever records a file holds this row until the commit has landed, or never will.
            locked = select(Scan).filter_by(id=scan_id).with_for_update(skip_locked=True)
            if (scan := session.scalar(locked)) is None:
                continue
            recorded = files_of(session, [scan_id])
        for mark in its_marks:
            if ours or (scan.state, scan.attempt) != (ScanState.RUNNING, mark.attempt):
                spool.unmark(mark, keep=mark.path in recorded)


def sweep_files(database: Database, spool: Spool) -> None:
    """Finish what a killed process left. For the listener's process alone."""
    marks = spool.marks()
    for mark in (each for each in marks if each.path.startswith(SCANS)):
        with changing_scans(database, spool) as session:
            if spool.is_marked(mark):
                which = Scan.id == mark.scan_id
                # The same bytes may have come again since an erasure, as another scan.
                if (
                    not mark.scan_id
                    or session.scalar(select(Scan.state).where(which)) == ScanState.ERASED
                ):
                    which = (Scan.id > mark.scan_id) & (Scan.path == mark.path)
                held = session.scalar(select(Scan.id).where(which, Scan.deleted_at.is_(None)))
                spool.unmark(mark, keep=held is not None)
    reconcile_files(database, spool, (each for each in marks if not each.path.startswith(SCANS)))


def files_of(session: Session, scan_ids: Collection[int]) -> set[str]:
    sources = select(Scan.path).where(Scan.id.in_(scan_ids), Scan.deleted_at.is_(None))
    made = select(Result.files).where(Result.scan_id.in_(scan_ids))
    owed = select(Delivery.path).where(
        Delivery.scan_id.in_(scan_ids),
        Delivery.kind != ObjectKind.SOURCE,
        Delivery.identity.is_(None),
    )
    by_kind = (path for files in session.scalars(made) for path in (files or {}).values())
    return {*session.scalars(sources), *by_kind, *session.scalars(owed)}
