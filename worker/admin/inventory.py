"""Hold the files against the database."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from ai.core.codes import ReasonCode
from ai.models.cards import file_sha256
from dicom_io.core.errors import UnreadableError
from dicom_io.network.callers import Caller
from dicom_io.reading.files import read_header
from worker.admin.selection import Selection
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.tables import Scan
from worker.receiving.intake import new_scan, record
from worker.storage.reconciliation import files_of
from worker.storage.spool import RESULTS, SCANS, Mark, Spool

_ADOPTED = (
    "It came after the backup that was restored, so its sender is unknown and a PACS may hold its "
    "results. `octopacs reprocess` analyses it, and `octopacs resend --to` sends it."
)


@dataclass(frozen=True)
class Inventory:
    sound: int
    missing: list[str]
    damaged: list[str]
    strays: list[str]  # which no row names


def recorded_files(database: Database) -> Iterator[tuple[str, str | None]]:
    """Each with its hash, if the database has that."""
    for page in Selection().pages(database):
        with database.begin() as session:
            sources = select(Scan.path, Scan.sha256).where(Scan.id.in_(page))
            hashes, paths = dict(session.execute(sources).all()), files_of(session, page)
        yield from ((path, hashes.get(path)) for path in sorted(paths))


def take_inventory(database: Database, spool: Spool) -> Inventory:
    """The service may be running."""
    with spool.without_retention():
        strays, sound, missing, damaged = _strays(database, spool), 0, [], []
        for path, sha256 in recorded_files(database):
            if not (spool.root / path).exists():
                missing.append(path)
            elif sha256 and file_sha256(spool.root / path) != sha256:
                damaged.append(path)
            else:
                sound += 1
    return Inventory(sound, missing, damaged, strays)


def adopt_strays(database: Database, spool: Spool, *, was_routed: bool) -> int:
    """Give a row to each scan that has none. It is left to a person, as failed."""
    adopted = 0
    strays = _strays(database, spool, with_marked=True)
    # In their order of arrival, since of two with one UID the first is the one in the PACS.
    for path in sorted(strays, key=lambda each: (spool.root / each).stat().st_mtime_ns):
        if not re.fullmatch(rf"{SCANS}/\w{{64}}\.dcm", path):
            continue
        file = spool.root / path
        with suppress(UnreadableError), database.begin() as session:
            scan = new_scan(file, read_header(file), Caller("", ""))
            scan.destinations = [] if was_routed else None
            if scan.path == path:
                record(session, scan)
                if scan.state == ScanState.QUEUED:
                    scan.state, scan.reason = ScanState.FAILED, _ADOPTED
                    scan.reason_code = ReasonCode.AFTER_BACKUP
                adopted += scan.id is not None
    return adopted


def _strays(database: Database, spool: Spool, *, with_marked: bool = False) -> list[str]:
    """A file is marked before it comes and recorded before its mark goes, hence this order."""
    found = {f"{name}/{e.name}" for name in (SCANS, RESULTS) for e in (spool.root / name).iterdir()}
    marks: list[Mark] = [] if with_marked else spool.marks()
    found.difference_update(each.path for each in marks)
    found.difference_update(path for path, _ in recorded_files(database))
    return sorted(path for path in found if (spool.root / path).exists())
