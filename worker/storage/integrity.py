"""Check a stored file against its SHA-256 before it is measured or sent, and record any damage."""

import errno
import logging
import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Select, delete, select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from ai.models.cards import file_sha256
from dicom_io.reading.content import is_whole_result
from worker.db.engine import Database, now
from worker.db.tables import Damage, ResultFile, Scan
from worker.storage.records import files_of
from worker.storage.repairs import resume_after_repair
from worker.storage.spool import SCANS
from worker.trail.actions import Action
from worker.trail.writing import record_event

logger = logging.getLogger(__name__)


class DamagedFileError(UserError):
    """A stored file is missing, or its bytes are no longer those that were written."""

    def __init__(self, scan_id: int) -> None:
        super().__init__(
            f"A stored file of scan {scan_id} is damaged or missing: send that object to octopacs "
            "again, or see `octopacs verify`."
        )


def check_file(database: Database, root: Path, scan_id: int, path: str) -> str:
    """Return the SHA-256 of a scan's source or result file, or raise DamagedFileError.

    Damage raises the `damaged` alarm, and a later check that passes clears it. A result file from
    before hashes were kept gets its own here, if it parses whole.
    """
    with database.begin() as session:
        expected = session.scalar(_select_hash(scan_id, path))
        was_damaged = session.scalar(select(Damage.id).filter_by(path=path))
    found = hash_or_none(root / path)
    is_intact = found and (found == expected if expected else _parses_whole(root / path))
    if not (is_intact and expected and not was_damaged):
        with database.begin() as session:
            _record_check(session, root, scan_id, path, found if is_intact else None, found)
    if not (found and is_intact):
        raise DamagedFileError(scan_id)
    return found


def intact_path(database: Database, root: Path, scan_id: int, path: str | None) -> Path | None:
    """Return a stored file's full path if it passes `check_file`, which records any damage."""
    with suppress(DamagedFileError):
        if path:
            check_file(database, root, scan_id, path)
            return root / path
    return None


def hash_or_none(file: Path) -> str | None:
    """Return a file's SHA-256, or None if it is missing or the disk cannot read it."""
    try:
        return file_sha256(file)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EIO, errno.EBADMSG, errno.EUCLEAN):
            raise
        return None


def forget_files(session: Session, paths: Collection[str]) -> None:
    """Drop the hashes and the damage of files that are being deleted."""
    session.execute(delete(ResultFile).where(ResultFile.path.in_(paths)))
    session.execute(delete(Damage).where(Damage.path.in_(paths)))


def _select_hash(scan_id: int, path: str) -> Select[str]:
    if path.startswith(SCANS):
        return select(Scan.sha256).filter_by(id=scan_id, path=path)
    return select(ResultFile.sha256).filter_by(path=path)


def _parses_whole(file: Path) -> bool:
    if file.suffix == ".dcm":
        return is_whole_result(file)
    try:
        with zipfile.ZipFile(file) as pictures:
            return pictures.testzip() is None
    except Exception:  # zipfile and zlib raise many types on a damaged file
        return False


def _record_check(
    session: Session, root: Path, scan_id: int, path: str, sha256: str | None, found: str | None
) -> None:
    """Record that a file is intact and has `sha256`, or without one, that it is damaged."""
    session.get_one(Scan, scan_id, with_for_update=True)
    if path not in files_of(session, [scan_id]):  # retention has deleted it meanwhile
        return
    damage = session.scalar(select(Damage).filter_by(path=path))
    if sha256:
        if not (path.startswith(SCANS) or session.scalar(_select_hash(scan_id, path))):
            session.add(ResultFile(path=path, sha256=sha256))
        if damage:
            session.delete(damage)
            resume_after_repair(session, scan_id)
    elif not damage and hash_or_none(root / path) == found:  # a resend may just have mended it
        session.add(Damage(scan_id=scan_id, path=path, found_at=now(session)))
        record_event(session, Action.DAMAGE, [scan_id])
        logger.error("Scan %d: the file %s is damaged or missing.", scan_id, path)
