"""Limit the size and duration of what a peer sends, and relax pynetdicom's limit on UID length.

This uses private attributes of pynetdicom, so its version is pinned and each limit has a test.
"""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from io import SEEK_END
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from pynetdicom import _config, dimse_messages, evt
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


MAX_PDU_BYTES = 1 << 17
_MAX_MESSAGE_BYTES = 1 << 23  # for what is held in memory: all but C-STORE data sets
_MAX_UID_LENGTH = 256
# Some senders exceed the negotiated PDU length, and it does not apply to an association request.
_PDU_SLACK = 8

_new_file: ContextVar[Callable[[], IncomingFile]] = ContextVar("new_file")


def configure_pynetdicom() -> None:
    """Turn off pynetdicom's standard log handlers, and allow over-long UIDs, as SCU and SCP.

    By default such a UID aborts the association, which blocks the sender's queue.
    """
    _config.LOG_HANDLER_LEVEL = "none"
    _config.VALIDATORS["UI"] = lambda uid: (0 < len(uid) <= _MAX_UID_LENGTH, "is empty or too long")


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


def limit_connection(
    event: Event,
    folder: Path,
    max_bytes: int,
    timeout_s: float,
    too_large: Callable[[Event], None],
) -> None:
    """Make a connection abort if the peer stalls or sends too much, and delete partial files."""
    association: Any = event.assoc
    connection, dimse = association.dul.socket, association.dimse
    receive = dimse.receive_primitive
    connection.socket.settimeout(timeout_s)
    files: list[IncomingFile] = []

    def new_file() -> IncomingFile:
        files[:] = [*(each for each in files if not each.is_taken), IncomingFile(folder)]
        return files[-1]

    def discard_untaken(_: Event) -> None:
        for each in files:
            if not each.is_taken:
                each.discard()

    def bounded_receive(primitive: object) -> None:
        _new_file.set(new_file)
        try:
            receive(primitive)
            if _within_limits(dimse.message, max_bytes):
                return
            too_large(event)
        except Exception:  # a damaged command makes the parser raise nearly anything
            pass
        discard_untaken(event)
        dimse.receive_primitive = lambda _: None
        association.dul.event_queue.put("Evt19")  # the state machine's "invalid PDU": abort

    connection.recv, dimse.receive_primitive = partial(_recv, connection), bounded_receive
    association.bind(evt.EVT_CONN_CLOSE, discard_untaken)


def _recv(connection: Any, count: int) -> bytearray:
    """Replace pynetdicom's `recv`, which accepts any length and reads only 4 kB at a time."""
    if count > _PDU_SLACK * MAX_PDU_BYTES:
        raise OSError("PDU too long")
    data = bytearray()
    while len(data) < count and (more := connection.socket.recv(count - len(data))):
        data += more
    return data


def _within_limits(message: Any, max_bytes: int) -> bool:
    """Whether the DIMSE message received so far is within the limits for disk and memory."""
    if message is None:
        return True
    buffers = (message.encoded_command_set, message.data_set)
    in_file = message._data_set_file.size if message._data_set_file else 0
    in_memory = sum(each.seek(0, SEEK_END) for each in buffers)
    return bool(in_file <= max_bytes and in_memory <= _MAX_MESSAGE_BYTES)


def _temporary_file(**_: object) -> IncomingFile:
    return _new_file.get()()
