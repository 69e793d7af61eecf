"""Files under data_dir. None is named after anything that a sender wrote.

A file and its row cannot be written in one step. So a file is marked before it comes or goes, and
the mark stays until the database has been asked whether it should exist. Only marked files are
ever deleted: a database that is new or old can never cost a scan.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import TextIO, TypeVar
from uuid import uuid4

from pydicom import Dataset
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.db.engine import Database

T = TypeVar("T")

SCANS, RESULTS = "scans", "results"
_LISTENER_LOCK, _DELETING_LOCK = "listener.lock", "deleting.lock"
ONE_LISTENER = "A listener is running on this data_dir already: stop it, or use another folder."


@dataclass(frozen=True)
class Mark:
    path: str
    scan_id: int = 0  # 0 for an object that is just arriving
    attempt: int = 0  # 0 if the writer holds the scan's row locked instead

    @property
    def name(self) -> str:
        return f"{self.scan_id}-{self.attempt}-{self.path.replace('/', '-')}"

    @classmethod
    def named(cls, name: str) -> "Mark":
        scan_id, attempt, folder, file = name.split("-", 3)
        return cls(f"{folder}/{file}", int(scan_id), int(attempt))


class Spool:
    """The database holds paths relative to the root, so the folder can move or be shared."""

    def __init__(self, root: Path) -> None:
        self.root, self.incoming, self._marks = root, root / "incoming", root / "marks"
        self.changing_scans = Lock()  # only the listener's process does
        for folder in (root, self.incoming, self._marks, root / SCANS, root / RESULTS):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync(root)

    def free_mb(self) -> int:
        return shutil.disk_usage(self.root).free >> 20

    def used_percent(self) -> float:
        """As df counts it."""
        _, used, free = shutil.disk_usage(self.root)
        return 100 * used / (used + free)

    def has_listener(self) -> bool:
        with (self.root / _LISTENER_LOCK).open("a") as lock:
            return not _take(lock)

    def become_listener(self) -> None:
        """Until this process ends. Clears the transfers that a stopped listener never answered."""
        self._lock = (self.root / _LISTENER_LOCK).open("a")
        if not _take(self._lock):
            raise UserError(ONE_LISTENER)
        for path in self.incoming.iterdir():
            path.unlink()

    @contextmanager
    def without_retention(self) -> Iterator[None]:
        with (self.root / _DELETING_LOCK).open("a+") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            yield

    @contextmanager
    def may_delete(self) -> Iterator[bool]:
        with (self.root / _DELETING_LOCK).open("a") as lock:
            yield _take(lock)

    def place_scan(self, arrived: Path, mark: Mark) -> None:
        self.mark(mark)
        arrived.replace(self.root / mark.path)
        sync(self.root / SCANS)

    def mark(self, mark: Mark) -> None:
        (self._marks / mark.name).touch()

    def is_marked(self, mark: Mark) -> bool:
        return (self._marks / mark.name).exists()

    def marks(self) -> list[Mark]:
        return [Mark.named(path.name) for path in self._marks.glob("[0-9]*-[0-9]*-*-*")]

    def unmark(self, mark: Mark, *, keep: bool) -> None:
        if not keep:
            (self.root / mark.path).unlink(missing_ok=True)
        (self._marks / mark.name).unlink(missing_ok=True)


class _NotRenderedError(Exception):
    """Rolls back a transaction that needs an object which is not rendered yet."""


@dataclass
class StagedFiles:
    """Result files that have no row yet. Each has a fresh name, so no two writers share one."""

    spool: Spool
    scan_id: int
    attempt: int = 0
    marks: list[Mark] = field(default_factory=list)

    _rendered: dict[Hashable, tuple[str, bytes]] = field(default_factory=dict)

    def transact(self, database: Database, step: Callable[[Session], T]) -> T:
        """Run `step` in a transaction. For each object that it asks `keep_rendered` for, roll
        back, render that with no lock held, and run `step` again.
        """
        while True:
            try:
                with database.begin() as session:
                    return step(session)
            except _NotRenderedError as missing:
                key, render = missing.args
                (dataset := render()).save_as(buffer := BytesIO(), enforce_file_format=True)
                self._rendered[key] = dataset.SOPInstanceUID, buffer.getvalue()

    def keep_rendered(self, key: Hashable, render: Callable[[], Dataset]) -> tuple[str, str]:
        """Within `transact`, write an object and return its SOP Instance UID and its path.

        `key` must name all that the object shows. `render` must not use the transaction.
        """
        if key not in self._rendered:
            raise _NotRenderedError(key, render)
        uid, content = self._rendered[key]
        return uid, self._keep(f"{RESULTS}/{uid}.dcm", lambda path: path.write_bytes(content))

    def keep_object(self, dataset: Dataset) -> str:
        save = partial(dataset.save_as, enforce_file_format=True)
        return self._keep(f"{RESULTS}/{dataset.SOPInstanceUID}.dcm", save)

    def keep_pictures(self, packed: bytes) -> str:
        return self._keep(f"{RESULTS}/{uuid4().hex}.npz", lambda path: path.write_bytes(packed))

    def _keep(self, name: str, write: Callable[[Path], object]) -> str:
        mark = Mark(name, self.scan_id, self.attempt)
        self.spool.mark(mark)
        try:
            write(self.spool.root / name)
            sync(self.spool.root / name)
        except OSError as error:
            self.spool.unmark(mark, keep=False)
            raise _first_cause(error) from None
        self.marks.append(mark)
        sync(self.spool.root / RESULTS)
        return name


def _first_cause(error: OSError) -> OSError:
    """pydicom raises an error anew for each sequence that it is in, and drops its number."""
    while error.errno is None and isinstance(error.__cause__, OSError):
        error = error.__cause__
    return error


def _take(lock: TextIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
