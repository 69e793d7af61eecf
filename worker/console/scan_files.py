"""Find the stored files of one scan that the console can show, and keep the latest decoded."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Generic, TypeVar

from sqlalchemy.orm import selectinload

from dicom_io.core.errors import ReadError
from dicom_io.reading.header import frame_count
from dicom_io.reading.scan import read_tomogram_header
from worker.console.auth import User
from worker.console.scan_detail import get_scan
from worker.core.enums import ObjectKind
from worker.db.tables import Result, Scan
from worker.patients.stored_history import PICTURES
from worker.storage.integrity import DamagedFileError, check_file

T = TypeVar("T")
_MAX_DECODED = 4  # two reviewers, each with a scan and its last visit


@dataclass(frozen=True)
class ScanFiles:
    """A scan's current result and file paths. A path is None if never made, rejected or deleted."""

    source: Path | None
    seg: Path | None
    pdf: Path | None
    pictures: Path | None
    result: Result | None

    @classmethod
    def of(cls, user: User, scan_id: int) -> "ScanFiles":
        with user.database.begin() as session:
            scan, result = get_scan(session, scan_id, selectinload(Scan.deliveries))
        root, outputs = user.site.settings.data_dir, (result.files if result else None) or {}
        rejected = {each.path for each in scan.deliveries if each.rejected}
        source, seg, pdf, pictures = (
            root / name if name and name not in rejected and (root / name).is_file() else None
            for name in (scan.path, *map(outputs.get, (ObjectKind.SEG, ObjectKind.PDF, PICTURES)))
        )
        return cls(None if scan.deleted_at else source, seg, pdf, pictures, result)

    @staticmethod
    def check(user: User, scan_id: int, path: Path | None) -> Path | None:
        """Return one of a scan's paths if its file has the right hash, and else None."""
        root = user.site.settings.data_dir
        with suppress(DamagedFileError):
            if path and check_file(user.site.database, root, scan_id, str(path.relative_to(root))):
                return path
        return None

    @property
    def frames(self) -> int:
        """The number of B-scans in the source file, or 0 if it is missing or unreadable."""
        return _count_frames(self.source) if self.source else 0


class DecodedFiles(Generic[T]):
    """The last few files that were decoded, by path. A stored file's content never changes."""

    def __init__(self) -> None:
        self._decoded = OrderedDict[Path, T]()
        self._lookup, self._decoding = Lock(), Lock()

    def get(self, path: Path, decode: Callable[[], T]) -> T:
        """Return the file's content. Files are decoded one at a time, which bounds the memory,
        but one that is already decoded does not wait for that.
        """
        if (found := self._find(path)) is not None:
            return found
        with self._decoding:
            if (found := self._find(path)) is None:
                found = decode()
                with self._lookup:
                    self._decoded[path] = found
                    if len(self._decoded) > _MAX_DECODED:
                        self._decoded.popitem(last=False)
            return found

    def _find(self, path: Path) -> T | None:
        with self._lookup:
            if path in self._decoded:
                self._decoded.move_to_end(path)
            return self._decoded.get(path)


@lru_cache(256)
def _count_frames(source: Path) -> int:
    with suppress(ReadError):
        return frame_count(read_tomogram_header(source))
    return 0
