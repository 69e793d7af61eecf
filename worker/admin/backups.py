"""Back up a running service, and restore a backup into SQLite or PostgreSQL.

A backup folder holds copies of the spool's files, which never change, and one SQLite file per run.
That file lists the run's files with their hashes, and is moved into place last, so it marks a
finished backup. Nothing in the folder is ever deleted.
"""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL, Column, MetaData, Table, Text

from ai.core.errors import UserError
from ai.models.cards import file_sha256
from worker.admin.inventory import record_orphans, recorded_files
from worker.db.copying import copy_rows, is_empty, snapshot
from worker.db.engine import Database, connect
from worker.db.migrate import upgrade
from worker.settings.model import Settings
from worker.storage.spool import RESULTS, SCANS, Spool, fsync_path
from worker.trail.actions import Action, cli_actor
from worker.trail.writing import record_event

_MANIFEST = Table(
    "backup_files", MetaData(), Column("path", Text, primary_key=True), Column("sha256", Text)
)


@dataclass(frozen=True)
class BackupSummary:
    database: Path
    files: int
    copied: int
    faulty: list[str]  # missing or damaged in the spool, with no copy from an earlier backup


@dataclass(frozen=True)
class RestoreSummary:
    database: Path
    files: int
    adopted: int  # scans received after the backup, and now recorded as failed


def back_up(
    settings: Settings, live: Database, folder: Path, *, check: bool = False
) -> BackupSummary:
    """Snapshot the database into `folder`, and copy the files that the folder lacks.

    With `check`, also hash the copies from earlier runs, and replace any that are damaged.
    """
    spool = Spool(settings.data_dir)
    if folder.resolve().is_relative_to(spool.root.resolve()):
        raise UserError("The backup folder must be outside data_dir, ideally on another disk.")
    for each in (folder, folder / SCANS, folder / RESULTS):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    before = _read_manifest(last) if (last := _latest(folder)) else {}
    name = folder / f"database-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.sqlite"
    hashes, copied, faulty = {}, 0, []
    with TemporaryDirectory(prefix="unfinished-", dir=folder) as work, spool.block_deletion():
        db_file, part = Path(work, "database"), Path(work, "file")
        with live.begin() as session:
            record_event(session, Action.BACKUP)
        snapshot(settings.database, _url(db_file))
        with _opened(db_file) as database:
            for path, recorded in recorded_files(database):
                source, copy = spool.root / path, folder / path
                sha256 = recorded or before.get(path) or _hash(copy) or _hash(source) or ""
                is_copied = _hash(copy) == sha256 if check else copy.exists()
                if is_copied or _copy(source, copy, part, sha256):
                    hashes[path], copied = sha256, copied + (not is_copied)
                else:
                    faulty.append(path)
            _write_manifest(database, hashes)
        for each in (folder / SCANS, folder / RESULTS, db_file):
            fsync_path(each)
        db_file.rename(name)
    fsync_path(folder)
    return BackupSummary(name, len(hashes), copied, faulty)


def _write_manifest(database: Database, hashes: dict[str, str]) -> None:
    with database.begin() as session:
        _MANIFEST.create(session.connection())
        if rows := [{"path": path, "sha256": sha256} for path, sha256 in hashes.items()]:
            session.execute(_MANIFEST.insert(), rows)


def _latest(folder: Path) -> Path | None:
    """Return the database file of the newest finished backup in this folder."""
    return max(folder.glob("database-*.sqlite"), default=None)


def restore(settings: Settings, backup: Path) -> RestoreSummary:
    """Restore a backup's files and rows. The database must be empty, and the listener stopped.

    The rows are written last and in one transaction, so an interrupted restore can be run again.
    """
    chosen = backup if backup.is_file() else _latest(backup)
    if chosen is None:
        raise UserError(f"{backup} holds no finished backup.")
    files, spool = _read_manifest(chosen), Spool(settings.data_dir)
    spool.become_listener()
    upgrade(settings.database)
    if not is_empty(settings.database):
        raise UserError("The database holds records: restore into a new one, and keep this one.")
    with TemporaryDirectory(prefix="restoring-", dir=spool.root) as work:
        db_file = Path(shutil.copyfile(chosen, Path(work, "database")))  # only a copy is migrated
        upgrade(_url(db_file))
        for path, expected in files.items():
            dest, part = spool.root / path, Path(work, "file")
            if _hash(dest) != expected and not _copy(chosen.parent / path, dest, part, expected):
                raise UserError(
                    f"{chosen.parent / path} is missing or damaged, so the backup was not restored."
                )
        for each in (SCANS, RESULTS):
            fsync_path(spool.root / each)
        with _opened(db_file) as database:
            was_routed = any(each.destinations is not None for each in settings.routes)
            adopted = record_orphans(database, spool, was_routed=was_routed)
            with database.begin() as session:
                record_event(session, Action.RESTORE, by=cli_actor(), adopted=adopted)
        copy_rows(_url(db_file), settings.database)
    return RestoreSummary(chosen, len(files), adopted)


def _read_manifest(backup: Path) -> dict[str, str]:
    """Return each path and hash that a backup lists. Refuse a damaged file or an unsafe path."""
    try:
        with closing(sqlite3.connect(f"{backup.resolve().as_uri()}?immutable=1", uri=True)) as db:
            is_intact = db.execute("PRAGMA quick_check").fetchone() == ("ok",)
            files = dict(db.execute(f"SELECT path, sha256 FROM {_MANIFEST.name}"))
    except sqlite3.Error:
        is_intact = False
    if not (is_intact and all(re.fullmatch(rf"({SCANS}|{RESULTS})/\w[\w.]*", e) for e in files)):
        raise UserError(f"{backup} is damaged, or is not a backup of octopacs: move it away.")
    return files


def _copy(source: Path, target: Path, part: Path, sha256: str) -> bool:
    """Copy a file atomically by way of `part`. False if it is missing or has the wrong hash."""
    if not source.exists() or file_sha256(Path(shutil.copyfile(source, part))) != sha256:
        return False
    fsync_path(part)
    part.replace(target)
    return True


def _hash(path: Path) -> str | None:
    return file_sha256(path) if path.exists() else None


def _url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


@contextmanager
def _opened(path: Path) -> Iterator[Database]:
    database = connect(_url(path))
    try:
        yield database
    finally:
        database.kw["bind"].dispose()
