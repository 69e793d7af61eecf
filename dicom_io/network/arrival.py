"""The file that an incoming object streams into."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

_STRETCH = 1 << 22


class Arrival:
    """It stands in for pynetdicom's temporary file.

    When the disk fills, the file goes and the rest is passed over, so that the sender can finish
    and be told why.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / uuid4().hex
        self.name, self.file, self.size = str(self.path), self, 0
        self.error: OSError | None = None
        self.is_taken = False  # by a handler
        self._stream: BinaryIO | None = None

    def write(self, data: bytes) -> int:
        try:
            if not self.error:
                self._stream = self._stream or self.path.open("xb")
                self._stream.write(data)
                self._stream.flush()
                if self.size % _STRETCH + len(data) >= _STRETCH:
                    # Linux then starts to write it to the disk, which leaves little for the sync.
                    start = self.size - self.size % _STRETCH
                    os.posix_fadvise(self._stream.fileno(), start, _STRETCH, os.POSIX_FADV_DONTNEED)
        except OSError as error:
            self.error = error
            self.discard()
        self.size += len(data)
        return len(data)

    def flush(self) -> None:
        """Each write has done so."""

    def close(self) -> None:
        if self._stream:
            with suppress(OSError):
                self._stream.close()

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)
