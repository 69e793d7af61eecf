"""Receive each C-STORE data set into a file of our own, so that it never lies in memory."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from pynetdicom import _config, dimse_messages
from pynetdicom.events import Event


class IncomingFile:
    """The file into which a C-STORE data set is received, in place of pynetdicom's temporary file.

    If a write fails, as on a full disk, the file is deleted and further data is ignored, so that
    the sender can finish and get an error status.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / uuid4().hex
        self.name, self.file, self.size = str(self.path), self, 0
        self.error: OSError | None = None
        self.is_taken = False  # True once the C-STORE handler is responsible for the file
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
        """Do nothing, since `write` has already flushed."""

    def close(self) -> None:
        if self._stream:
            with suppress(OSError):
                self._stream.close()

    def discard(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)


# Each connection's receiving thread sets this to the function that makes its files.
file_maker: ContextVar[Callable[[], IncomingFile]] = ContextVar("file_maker")


def receive_in_files() -> None:
    """Make pynetdicom write each C-STORE data set to an `IncomingFile` instead of memory."""
    _config.STORE_RECV_CHUNKED_DATASET = True
    vars(dimse_messages)["NamedTemporaryFile"] = _temporary_file


def take_incoming_file(event: Event) -> IncomingFile:
    """Take over the file of a C-STORE request. The calling code must discard it afterwards."""
    file: Any = event.request._dataset_file
    file.is_taken = True
    assert isinstance(file, IncomingFile)
    return file


def _temporary_file(**_: object) -> IncomingFile:
    return file_maker.get()()
