"""The file that an incoming object streams into."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4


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
