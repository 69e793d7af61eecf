"""Back up a running service, and restore a backup into SQLite or PostgreSQL.

A backup folder holds copies of the spool's files, which never change, and one SQLite file per run.
That file lists the run's files with their hashes, and is moved into place last, so it marks a
finished backup. Its `user_version` counts the folder's runs, since the clock in its name may have
been wrong. Nothing in the folder is ever deleted.
"""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sqlalchemy import URL, Column, MetaData, Table, Text

from ai.core.errors import UserError
from ai.models.cards import file_sha256
from worker.admin.inventory import record_orphans, recorded_files
from worker.db.copying import copy_rows, is_empty, snapshot
from worker.db.engine import Database, connect
from worker.db.migrate import upgrade
from worker.settings.model import Settings
from worker.storage.integrity import hash_or_none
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
    faulty: list[str]  # missing or damaged in the spool; left out, unless an earlier run copied it


@dataclass(frozen=True)
class RestoreSummary:
    database: Path
    files: int
    adopted: int  # scans received after the backup, and now recorded as failed


def back_up(
    settings: Settings, live: Database, folder: Path, *, check: bool = False
) -> BackupSummary:
    """Snapshot the database into `folder`, and copy the files that the folder lacks.

    With `check`, also hash the spool's files and the copies from earlier runs, and replace any copy
    that is damaged.
    """
    spool = Spool(settings.data_dir)
    if folder.resolve().is_relative_to(spool.root.resolve()):
        raise UserError("The backup folder must be outside data_dir, ideally on another disk.")
    for each in (folder, folder / SCANS, folder / RESULTS):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    run = 1 + max((age.run for each in _backups_in(folder) if (age := _age(each))), default=0)
    name = folder / f"database-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.sqlite"
    hashes, copied, faulty = {}, 0, list[str]()
    with TemporaryDirectory(prefix="unfinished-", dir=folder) as work, spool.block_deletion():
        db_file, part = Path(work, "database"), Path(work, "file")
        with live.begin() as session:
            record_event(session, Action.BACKUP)
        snapshot(settings.database, _url(db_file))
        with _opened(db_file) as database:
            for file in recorded_files(database):
                copy, sha256, is_sound = folder / file.path, file.sha256, True
                if not (is_trusted := sha256 and copy.exists() and not check):
                    found = file.check(live, spool.root)
                    sha256, is_sound = found or sha256, bool(found)
                if sha256 and (is_trusted or hash_or_none(copy) == sha256):
                    hashes[file.path] = sha256
                elif sha256 and (
                    is_sound := is_sound and _copy(spool.root / file.path, copy, part, sha256)
                ):
                    hashes[file.path], copied = sha256, copied + 1
                faulty += [] if is_sound else [file.path]
            _write_manifest(database, hashes, run)
        for each in (folder / SCANS, folder / RESULTS, db_file):
            fsync_path(each)
        db_file.rename(name)
    fsync_path(folder)
    return BackupSummary(name, len(hashes), copied, faulty)


def _write_manifest(database: Database, hashes: dict[str, str], run: int) -> None:
    with database.begin() as session:
        session.connection().exec_driver_sql(f"PRAGMA user_version = {run:d}")
        _MANIFEST.create(session.connection())
        if rows := [{"path": path, "sha256": sha256} for path, sha256 in hashes.items()]:
            session.execute(_MANIFEST.insert(), rows)


class _Age(NamedTuple):
    """Orders a folder's backups. Those of releases before 0.4.0 all have run 0."""

    run: int
    events: int
    scans: int
    name: str


def _backups_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("database-*.sqlite"))


def _age(backup: Path) -> _Age | None:
    """Read how new a backup is from its content. None if it cannot be read."""
    with suppress(sqlite3.Error), _read_only(backup) as db:
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        events, scans = (
            db.execute(f"SELECT max(id) FROM {table}").fetchone()[0] or 0 if table in tables else 0
            for table in ("events", "scans")
        )
        if _MANIFEST.name in tables:
            return _Age(db.execute("PRAGMA user_version").fetchone()[0], events, scans, backup.name)
    return None


def _latest(folder: Path) -> Path | None:
    """Return the newest finished backup in a folder, or any unreadable one: that may be newer."""
    ages = {each: _age(each) for each in _backups_in(folder)}
    return max(ages, key=lambda each: (ages[each] is None, ages[each] or ()), default=None)


def _read_only(backup: Path) -> "closing[sqlite3.Connection]":
    return closing(sqlite3.connect(f"{backup.resolve().as_uri()}?immutable=1", uri=True))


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
            if hash_or_none(dest) != expected and not _copy(
                chosen.parent / path, dest, part, expected
            ):
                raise UserError(
                    f"{chosen.parent / path} is missing or damaged, so the backup was not restored."
                )
        for each in (SCANS, RESULTS):
            fsync_path(spool.root / each)
        with _opened(db_file) as database:
            adopted = record_orphans(database, spool, settings.routes)
            with database.begin() as session:
                record_event(session, Action.RESTORE, by=cli_actor(), adopted=adopted)
        copy_rows(_url(db_file), settings.database)
    return RestoreSummary(chosen, len(files), adopted)


def _read_manifest(backup: Path) -> dict[str, str]:
    """Return each path and hash that a backup lists. Refuse a damaged file or an unsafe path."""
    try:
        with _read_only(backup) as db:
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


def _url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


@contextmanager
def _opened(path: Path) -> Iterator[Database]:
    database = connect(_url(path))
    try:
        yield database
    finally:
        database.kw["bind"].dispose()
