"""Check the files in data_dir against the database, for `verify`, `backup` and `restore`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select, union_all

from ai.core.codes import ReasonCode
from dicom_io.core.errors import UnreadableError
from dicom_io.network.callers import Caller
from dicom_io.reading.files import read_header
from worker.admin.selection import Selection
from worker.core.enums import ReviewPolicy, ScanState
from worker.db.engine import Database
from worker.db.tables import Damage, ResultFile, Scan
from worker.receiving.intake import new_scan, record_scan
from worker.settings.routes import Route
from worker.storage.integrity import DamagedFileError, check_file, hash_or_none
from worker.storage.records import owners_of_files
from worker.storage.spool import RESULTS, SCANS, Mark, Spool

_AFTER_BACKUP = (
    "The scan came after the backup that was restored, so its sender is unknown and a PACS may "
    "hold its results. `octopacs reprocess` analyses it, and `octopacs resend --to` sends it."
)


@dataclass(frozen=True)
class Inventory:
    """How many files are intact, and the paths of those that are not."""

    sound: int
    missing: list[str]
    damaged: list[str]
    strays: list[str]  # orphans: on disk, but not in the database


@dataclass(frozen=True)
class RecordedFile:
    scan_id: int
    path: str
    sha256: str | None  # None for a result file from before hashes were kept, until it is checked
    was_damaged: bool

    def check(self, database: Database, root: Path) -> str | None:
        """Return the file's SHA-256, or None if it is missing or damaged.

        Only a file whose record may have to change costs a transaction.
        """
        if self.sha256 and not self.was_damaged and hash_or_none(root / self.path) == self.sha256:
            return self.sha256
        try:
            return check_file(database, root, self.scan_id, self.path)
        except DamagedFileError:
            return None


def recorded_files(database: Database) -> Iterator[RecordedFile]:
    """Yield each file that the database records."""
    for page in Selection().pages(database):
        with database.begin() as session:
            owners = owners_of_files(session, page)
            sources = select(Scan.path, Scan.sha256).where(Scan.id.in_(page))
            results = select(ResultFile.path, ResultFile.sha256).where(ResultFile.path.in_(owners))
            hashes = dict(session.execute(union_all(sources, results)).all())
            damaged = set(session.scalars(select(Damage.path).where(Damage.scan_id.in_(page))))
        for path in sorted(owners):
            yield RecordedFile(owners[path], path, hashes.get(path), path in damaged)


def take_inventory(database: Database, spool: Spool) -> Inventory:
    """Find missing, damaged and orphaned files, and raise or clear the `damaged` alarm.

    This is safe while the service is running.
    """
    with spool.block_deletion():
        orphans, intact = _find_orphans(database, spool), 0
        missing, damaged = list[str](), list[str]()
        for each in recorded_files(database):
            if each.check(database, spool.root):
                intact += 1
            else:
                (damaged if (spool.root / each.path).exists() else missing).append(each.path)
    return Inventory(intact, missing, damaged, orphans)


def record_orphans(database: Database, spool: Spool, routes: Sequence[Route]) -> int:
    """Record each readable scan file that has no row, after a restore, and return their count.

    They are marked failed instead of queued, so that an operator decides what to do. Their route
    is unknown, so they get no destination if any route names some, and the strictest review.
    """
    is_routed = any(each.destinations is not None for each in routes)
    review = max((ReviewPolicy.NONE, *(e.review for e in routes)), key=list(ReviewPolicy).index)
    adopted = 0
    orphans = _find_orphans(database, spool, with_marked=True)
    # Go in order of arrival: of two files with the same UID, the PACS has the first.
    for path in sorted(orphans, key=lambda each: (spool.root / each).stat().st_mtime_ns):
        if not re.fullmatch(rf"{SCANS}/\w{{64}}\.dcm", path):
            continue
        file = spool.root / path
        with suppress(UnreadableError), database.begin() as session:
            scan = new_scan(file, read_header(file), Caller("", ""))
            scan.destinations, scan.review = [] if is_routed else None, review
            if scan.path == path:
                record_scan(session, scan)
                if scan.state == ScanState.QUEUED:
                    scan.state, scan.reason = ScanState.FAILED, _AFTER_BACKUP
                    scan.reason_code = ReasonCode.AFTER_BACKUP
                adopted += scan.id is not None
    return adopted


def _find_orphans(database: Database, spool: Spool, *, with_marked: bool = False) -> list[str]:
    """List the files that have no row and, unless `with_marked`, no in-progress mark.

    A file is marked before it is written, and gets its row before the mark is removed. Reading
    files, then marks, then rows therefore never takes a new file for an orphan.
    """
    found = {f"{name}/{e.name}" for name in (SCANS, RESULTS) for e in (spool.root / name).iterdir()}
    marks: list[Mark] = [] if with_marked else spool.marks()
    found.difference_update(each.path for each in marks)
    found.difference_update(each.path for each in recorded_files(database))
    return sorted(path for path in found if (spool.root / path).exists())
