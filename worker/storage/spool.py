"""The spool: scan and result files under data_dir. No file name contains text from a sender.

A file and its row cannot be written atomically. So a file gets a mark (an empty file in marks/)
before it is added or deleted, and the mark stays until the database has said whether the file
should exist. Only marked files are ever deleted, so an empty or outdated database loses no scan.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, TextIO, TypeVar
from uuid import uuid4

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.db.engine import Database
from worker.db.failures import is_deadlock
from worker.db.tables import ResultFile
from worker.storage.records import files_of

if TYPE_CHECKING:
    from pydicom import Dataset

T = TypeVar("T")

SCANS, RESULTS = "scans", "results"
_LISTENER_LOCK, _DELETION_LOCK = "listener.lock", "deleting.lock"
LISTENER_RUNNING = "A listener is already running on this data_dir: stop it, or use another one."


@dataclass(frozen=True)
class Mark:
    """A write-ahead marker: the file at `path` may not agree with the database yet."""

    path: str
    scan_id: int = 0  # 0 for an object that is just arriving
    attempt: int = 0  # 0 if the writer holds the scan's row locked instead

    @property
    def name(self) -> str:
        return f"{self.scan_id}-{self.attempt}-{self.path.replace('/', '-')}"

    @classmethod
    def parse(cls, name: str) -> Mark:
        scan_id, attempt, folder, file = name.split("-", 3)
        return cls(f"{folder}/{file}", int(scan_id), int(attempt))


class Spool:
    """The data folder. Stored paths are relative to its root, so it can be moved or shared."""

    def __init__(self, root: Path) -> None:
        self.root, self.incoming, self._marks = root, root / "incoming", root / "marks"
        self.scan_lock = Lock()  # a thread lock will do: only one process changes source files
        for folder in (root, self.incoming, self._marks, root / SCANS, root / RESULTS):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        fsync_path(root)

    def free_mb(self) -> int:
        return shutil.disk_usage(self.root).free >> 20

    def used_percent(self) -> float:
        """How full the disk is, as `df` computes it."""
        _, used, free = shutil.disk_usage(self.root)
        return 100 * used / (used + free)

    def has_listener(self) -> bool:
        """Whether the listener lock is held, by any process."""
        with (self.root / _LISTENER_LOCK).open("a") as lock:
            return not _try_lock(lock)

    def become_listener(self) -> None:
        """Hold the listener lock until this process ends, and delete the transfers that a stopped
        listener never acknowledged.
        """
        self._lock = (self.root / _LISTENER_LOCK).open("a")
        if not _try_lock(self._lock):
            raise UserError(LISTENER_RUNNING)
        for path in self.incoming.iterdir():
            path.unlink()

    @contextmanager
    def block_deletion(self) -> Iterator[None]:
        """Keep retention and erasure from deleting files. Waits for a deletion in progress."""
        with (self.root / _DELETION_LOCK).open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def try_deletion_lock(self) -> Iterator[bool]:
        """Try for the exclusive deletion lock without waiting, and yield whether it was taken."""
        with (self.root / _DELETION_LOCK).open("a") as lock:
            yield _try_lock(lock)

    def place_scan(self, arrived: Path, mark: Mark) -> None:
        """Mark a received file, then move it durably to `mark.path`."""
        self.mark(mark)
        arrived.replace(self.root / mark.path)
        fsync_path(self.root / SCANS)

    def mark(self, mark: Mark) -> None:
        (self._marks / mark.name).touch()

    def is_marked(self, mark: Mark) -> bool:
        return (self._marks / mark.name).exists()

    def last_change(self) -> int:
        """When a mark was last added or removed. A new file's mark goes just after the commit that
        queues its analysis or its delivery, so this tells other processes when to look for work.
        """
        return self._marks.stat().st_mtime_ns

    def marks(self) -> list[Mark]:
        return [Mark.parse(path.name) for path in self._marks.glob("[0-9]*-[0-9]*-*-*")]

    def unmark(self, mark: Mark, *, keep: bool) -> None:
        """Remove a mark, and first delete its file unless `keep`."""
        if not keep:
            (self.root / mark.path).unlink(missing_ok=True)
        (self._marks / mark.name).unlink(missing_ok=True)


class _NotRenderedError(Exception):
    """Rolls back a transaction that needs an object which is not rendered yet."""


@dataclass
class StagedFiles:
    """Result files that have no row yet. Each has a unique name, so writers never collide."""

    spool: Spool
    scan_id: int
    attempt: int = 0
    marks: list[Mark] = field(default_factory=list)

    _hashes: dict[Mark, str] = field(default_factory=dict)
    _rendered: dict[Hashable, tuple[Dataset, bytes]] = field(default_factory=dict)

    def transact(self, database: Database, step: Callable[[Session], T]) -> T:
        """Run `step` in a transaction. Whenever it calls `write_rendered` for a new object, roll
        back, render the object with no lock held, and run `step` again. After a deadlock too.
        """
        while True:
            try:
                with database.begin() as session:
                    outcome = step(session)
                    self._record_hashes(session)
                    return outcome
            except _NotRenderedError as missing:
                key, render = missing.args
                self._rendered[key] = (dataset := render()), _encode(dataset)
            except DBAPIError as error:
                if not is_deadlock(error):
                    raise

    def _record_hashes(self, session: Session) -> None:
        """Store the hash of each written file that the transaction has recorded."""
        if hashes := {mark.path: sha256 for mark, sha256 in self._hashes.items()}:
            recorded = files_of(session, {mark.scan_id for mark in self._hashes})
            known = session.scalars(select(ResultFile.path).where(ResultFile.path.in_(hashes)))
            new = sorted(recorded.intersection(hashes).difference(known))
            session.add_all(ResultFile(path=path, sha256=hashes[path]) for path in new)

    def write_rendered(
        self, key: Hashable, render: Callable[[], Dataset], owner: int | None = None
    ) -> tuple[Dataset, str]:
        """Within `transact`, write an object and return it with its path in the spool.

        `key` must name all that the object shows. `render` must not use the transaction. `owner` is
        the scan that will record the file, if not this one; the caller has locked its row.
        """
        if key not in self._rendered:
            raise _NotRenderedError(key, render)
        dataset, content = self._rendered[key]
        name = f"{RESULTS}/{dataset.SOPInstanceUID}.dcm"
        return dataset, self._write(name, content, owner)

    def write_object(self, dataset: Dataset) -> str:
        """Mark and durably write a DICOM object. Return its path in the spool."""
        return self._write(f"{RESULTS}/{dataset.SOPInstanceUID}.dcm", _encode(dataset))

    def write_arrays(self, packed: bytes) -> str:
        """Mark and durably write an .npz file. Return its path in the spool."""
        return self._write(f"{RESULTS}/{uuid4().hex}.npz", packed)

    def _write(self, name: str, content: bytes, owner: int | None = None) -> str:
        mark = Mark(name, owner or self.scan_id, self.attempt)
        self.spool.mark(mark)
        try:
            (self.spool.root / name).write_bytes(content)
            fsync_path(self.spool.root / name)
        except OSError:
            self.spool.unmark(mark, keep=False)
            raise
        self._hashes[mark] = hashlib.sha256(content).hexdigest()
        self.marks.append(mark)
        fsync_path(self.spool.root / RESULTS)
        return name


def _encode(dataset: Dataset) -> bytes:
    dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def _try_lock(lock: TextIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def fsync_path(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
