"""Find the stored files of one scan that the console can show, and keep the latest decoded."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Generic, TypeVar

from fastapi import HTTPException
from sqlalchemy.orm import selectinload

from dicom_io.core.errors import ReadError
from dicom_io.reading.header import frame_count
from dicom_io.reading.scan import read_tomogram_header
from worker.console.auth import User
from worker.console.scan_detail import get_scan
from worker.console.state import ConsoleState
from worker.core.enums import ObjectKind
from worker.db.tables import Result, Scan
from worker.patients.stored_history import PICTURES
from worker.rendering.bscan_pixels import BscanPixels
from worker.storage.integrity import intact_path

T = TypeVar("T")
_MAX_DECODED = 6  # two reviewers, each with a scan, its last visit and the next in the list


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


_PIXELS = DecodedFiles[BscanPixels]()


@dataclass(frozen=True)
class ScanFiles:
    """A scan's current result, and its files' paths in the spool. A path is None if the file was
    never made, or is rejected or deleted.
    """

    site: ConsoleState
    scan_id: int
    source: str | None
    seg: str | None
    pdf: str | None
    pictures: str | None
    result: Result | None

    @classmethod
    def of(cls, user: User, scan_id: int) -> "ScanFiles":
        with user.database.begin() as session:
            scan, result = get_scan(session, scan_id, selectinload(Scan.deliveries))
        root, outputs = user.site.settings.data_dir, (result.files if result else None) or {}
        rejected = {each.path for each in scan.deliveries if each.rejected}
        source, seg, pdf, pictures = (
            name if name and name not in rejected and (root / name).is_file() else None
            for name in (scan.path, *map(outputs.get, (ObjectKind.SEG, ObjectKind.PDF, PICTURES)))
        )
        source = None if scan.deleted_at else source
        return cls(user.site, scan_id, source, seg, pdf, pictures, result)

    @property
    def root(self) -> Path:
        return self.site.settings.data_dir

    @property
    def frames(self) -> int:
        """The number of B-scans in the source file, or 0 if it is missing or unreadable."""
        return _count_frames(self.root / self.source) if self.source else 0

    def checked(self, path: str | None) -> Path:
        """Return the full path of one of the files, or answer 404 unless its hash is right."""
        return or_404(intact_path(self.site.database, self.root, self.scan_id, path))

    def pixels(self) -> BscanPixels:
        """Return the source's B-scans, or answer 422 if they cannot be decoded."""
        source = or_404(self.source)
        try:
            return _PIXELS.get(self.root / source, lambda: BscanPixels.read(self.checked(source)))
        except ReadError as error:
            raise HTTPException(422, str(error)) from None


def decode_ahead(user: User, scan_id: int) -> None:
    """Decode the B-scans that a user will open next, which takes seconds if they are compressed."""
    with suppress(HTTPException):  # it is raised again when they are opened
        ScanFiles.of(user, scan_id).pixels()


def or_404(value: T | None) -> T:
    if value is None:
        raise HTTPException(404, "That file was never made, or has been deleted or damaged.")
    return value


@lru_cache(256)
def _count_frames(source: Path) -> int:
    with suppress(ReadError):
        return frame_count(read_tomogram_header(source))
    return 0
