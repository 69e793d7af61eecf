"""Files under data_dir. None is named after anything that a sender wrote."""

import fcntl
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TextIO
from uuid import uuid4

from pydicom import Dataset

from ai.errors import UserError

_LISTENER_LOCK = "listener.lock"
ONE_LISTENER = "A listener is running on this data_dir already: stop it, or use another folder."


class Spool:
    """The database holds paths relative to the root, so the folder can move or be shared."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.incoming = root / "incoming"
        for folder in (root, self.incoming, root / "scans", root / "results"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _sync(root)

    def free_mb(self) -> int:
        return shutil.disk_usage(self.root).free >> 20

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

    def keep_scan(self, arrived: Path, sha256: str) -> str:
        """Named by content, so a resend lands on its first copy and can only repair it."""
        name = f"scans/{sha256}.dcm"
        _sync(arrived)
        arrived.replace(self.root / name)
        _sync(self.root / "scans")
        return name

    def keep_result(self, dataset: Dataset) -> str:
        """Named by our own fresh UID, so two attempts at one scan never share a file."""
        save = partial(dataset.save_as, enforce_file_format=True)
        return self._keep(f"results/{dataset.SOPInstanceUID}.dcm", save)

    def keep_pictures(self, packed: bytes) -> str:
        return self._keep(f"results/{uuid4().hex}.npz", lambda path: path.write_bytes(packed))

    def _keep(self, name: str, write: Callable[[Path], object]) -> str:
        try:
            write(self.root / name)
            _sync(self.root / name)
        except OSError:
            self.discard(name)
            raise
        _sync(self.root / "results")
        return name

    def discard(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)


def _take(lock: TextIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
