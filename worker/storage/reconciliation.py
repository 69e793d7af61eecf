"""Keep or delete each marked file in the spool, according to whether the database records it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.network.callers import OutOfResourcesError
from worker.core.enums import ScanState
from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import Scan
from worker.storage.records import files_of
from worker.storage.spool import SCANS, Mark, Spool, StagedFiles

T = TypeVar("T")

_LOCK_TIMEOUT_S = 30


@contextmanager
def lock_scan_files(database: Database, spool: Spool) -> Iterator[Session]:
    """Open the transaction in which a scan's source file may be added or deleted.

    Source files are named by content, so without its locks a resend could race with a deletion.
    """
    if not spool.scan_lock.acquire(timeout=_LOCK_TIMEOUT_S):
        raise OutOfResourcesError("The database is not answering.")
    try:
        with database.begin() as session:
            # Wait out an earlier transaction whose connection broke: it may still commit.
            acquire_lock(session, LockKind.ARRIVALS)
            yield session
    finally:
        spool.scan_lock.release()


def commit_staged(database: Database, staged: StagedFiles, step: Callable[[Session], T]) -> T:
    """Run `step` as `StagedFiles.transact` does, and then settle the files that it has marked."""
    outcome = staged.transact(database, step)
    reconcile_files(database, staged.spool, staged.marks, ours=True)
    return outcome


def reconcile_files(
    database: Database, spool: Spool, marks: Iterable[Mark], *, ours: bool = False
) -> None:
    """Unmark these result files, and delete those that the database does not record.

    Files of an attempt that is still running are skipped, unless the marks are the caller's
    (`ours`).
    """
    by_scan: dict[int, list[Mark]] = {}
    for mark in marks:
        by_scan.setdefault(mark.scan_id, []).append(mark)
    for scan_id, scan_marks in by_scan.items():
        with database.begin() as session:
            # A transaction that records a file locks this row until it ends, so skip a locked scan.
            locked = select(Scan).filter_by(id=scan_id).with_for_update(skip_locked=True)
            if (scan := session.scalar(locked)) is None:
                continue
            recorded = files_of(session, [scan_id])
            # Still under the lock: a transaction that was rolled back may write the file again.
            for mark in scan_marks:
                if ours or (scan.state, scan.attempt) != (ScanState.RUNNING, mark.attempt):
                    spool.unmark(mark, keep=mark.path in recorded)


def sweep_files(database: Database, spool: Spool) -> None:
    """Resolve every mark, such as those that a killed process left. Call it only from the process
    that holds the listener lock.
    """
    marks = spool.marks()
    for mark in (each for each in marks if each.path.startswith(SCANS)):
        with lock_scan_files(database, spool) as session:
            if spool.is_marked(mark):
                match = Scan.id == mark.scan_id
                # The same bytes may have come again since an erasure, as another scan.
                if (
                    not mark.scan_id
                    or session.scalar(select(Scan.state).where(match)) == ScanState.ERASED
                ):
                    match = (Scan.id > mark.scan_id) & (Scan.path == mark.path)
                owner = session.scalar(select(Scan.id).where(match, Scan.deleted_at.is_(None)))
                spool.unmark(mark, keep=owner is not None)
    reconcile_files(database, spool, (each for each in marks if not each.path.startswith(SCANS)))
