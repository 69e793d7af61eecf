"""Back up a running service, and restore it, into either kind of database.

A backup folder holds the spool's files, which never change, and one SQLite file for each run. That
lists its own files with their hashes, and is put in place last. Nothing in the folder is deleted.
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
from worker.admin.inventory import adopt_strays, recorded_files
from worker.db.copying import copy_rows, is_empty, snapshot
from worker.db.engine import Database, connect
from worker.db.migrate import upgrade
from worker.settings.model import Settings
from worker.storage.spool import RESULTS, SCANS, Spool, sync
from worker.trail.actions import Action, at_the_terminal
from worker.trail.writing import record_event

_FILES = Table(
    "backup_files", MetaData(), Column("path", Text, primary_key=True), Column("sha256", Text)
)


@dataclass(frozen=True)
class BackedUp:
    database: Path
    files: int
    copied: int
    faulty: list[str]  # missing or damaged in the spool, and not in the folder from before


@dataclass(frozen=True)
class Restored:
    database: Path
    files: int
    adopted: int  # scans that came after the backup


def back_up(settings: Settings, live: Database, folder: Path, *, check: bool = False) -> BackedUp:
    """With `check`, the copies from earlier runs are read too, and made again if need be."""
    spool = Spool(settings.data_dir)
    if folder.resolve().is_relative_to(spool.root.resolve()):
        raise UserError("A backup must lie outside data_dir, and should lie on another disk.")
    for each in (folder, folder / SCANS, folder / RESULTS):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    before = _listed_files(last) if (last := _latest(folder)) else {}
    name = folder / f"database-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.sqlite"
    hashes, copied, faulty = {}, 0, []
    with TemporaryDirectory(prefix="unfinished-", dir=folder) as work, spool.without_retention():
        draft, part = Path(work, "database"), Path(work, "file")
        with live.begin() as session:
            record_event(session, Action.BACKUP)
        snapshot(settings.database, _url(draft))
        with _opened(draft) as database:
            for path, recorded in recorded_files(database):
                own, copy = spool.root / path, folder / path
                sha256 = recorded or before.get(path) or _hash(copy) or _hash(own) or ""
                is_there = _hash(copy) == sha256 if check else copy.exists()
                if is_there or _copy(own, copy, part, sha256):
                    hashes[path], copied = sha256, copied + (not is_there)
                else:
                    faulty.append(path)
            _list_files(database, hashes)
        for each in (folder / SCANS, folder / RESULTS, draft):
            sync(each)
        draft.rename(name)
    sync(folder)
    return BackedUp(name, len(hashes), copied, faulty)


def _list_files(database: Database, hashes: dict[str, str]) -> None:
    with database.begin() as session:
        _FILES.create(session.connection())
        if hashes:
            session.execute(_FILES.insert(), [{"path": k, "sha256": v} for k, v in hashes.items()])


def _latest(folder: Path) -> Path | None:
    return max(folder.glob("database-*.sqlite"), default=None)


def restore(settings: Settings, backup: Path) -> Restored:
    """Rows go in last and in one transaction, so a restore that broke off can be run again."""
    chosen = backup if backup.is_file() else _latest(backup)
    if chosen is None:
        raise UserError(f"{backup} holds no finished backup.")
    files, spool = _listed_files(chosen), Spool(settings.data_dir)
    spool.become_listener()
    upgrade(settings.database)
    if not is_empty(settings.database):
        raise UserError("The database holds records: restore into a new one, and keep this one.")
    with TemporaryDirectory(prefix="restoring-", dir=spool.root) as work:
        draft = Path(shutil.copyfile(chosen, Path(work, "database")))  # the backup stays as it is
        upgrade(_url(draft))
        for path, expected in files.items():
            own, part = spool.root / path, Path(work, "file")
            if _hash(own) != expected and not _copy(chosen.parent / path, own, part, expected):
                raise UserError(
                    f"{chosen.parent / path} is missing or damaged: nothing is restored."
                )
        for each in (SCANS, RESULTS):
            sync(spool.root / each)
        with _opened(draft) as database:
            was_routed = any(each.destinations is not None for each in settings.routes)
            adopted = adopt_strays(database, spool, was_routed=was_routed)
            with database.begin() as session:
                record_event(session, Action.RESTORE, by=at_the_terminal(), adopted=adopted)
        copy_rows(_url(draft), settings.database)
    return Restored(chosen, len(files), adopted)


def _listed_files(backup: Path) -> dict[str, str]:
    try:
        with closing(sqlite3.connect(f"{backup.resolve().as_uri()}?immutable=1", uri=True)) as db:
            is_sound = db.execute("PRAGMA quick_check").fetchone() == ("ok",)
            files = dict(db.execute(f"SELECT path, sha256 FROM {_FILES.name}"))
    except sqlite3.Error:
        is_sound = False
    if not (is_sound and all(re.fullmatch(rf"({SCANS}|{RESULTS})/\w[\w.]*", e) for e in files)):
        raise UserError(f"{backup} is damaged, or is not a backup of octopacs: move it away.")
    return files


def _copy(source: Path, target: Path, part: Path, sha256: str) -> bool:
    if not source.exists() or file_sha256(Path(shutil.copyfile(source, part))) != sha256:
        return False
    sync(part)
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
