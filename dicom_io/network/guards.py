"""Limits that pynetdicom lacks on what a peer sends, and one that it draws too tight.

These reach into its private attributes, so its version is pinned and each has a test.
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


MOST_PDU_BYTES = 1 << 17
_MOST_MESSAGE_BYTES = 1 << 23  # of anything but an object; these are held in memory
_LONGEST_UID = 256
_PDU_SLACK = 8  # some senders overshoot what was agreed; an association request is not bound by it

_new_arrival: ContextVar[Callable[[], Arrival]] = ContextVar("new_arrival")


def configure() -> None:
    """For both roles. By default an over-long UID aborts the association, and blocks a queue."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.VALIDATORS["UI"] = lambda uid: (0 < len(uid) <= _LONGEST_UID, "is empty or too long")


def receive_in_files() -> None:
    _config.STORE_RECV_CHUNKED_DATASET = True
    vars(dimse_messages)["NamedTemporaryFile"] = _temporary_file


def arrival_of(event: Event) -> Arrival:
    """Of a C-STORE request. From now on it is the caller's to discard."""
    arrival: Any = event.request._dataset_file
    arrival.is_taken = True
    assert isinstance(arrival, Arrival)
    return arrival


def bound_connection(
    event: Event,
    folder: Path,
    most_bytes: int,
    timeout_s: float,
    too_large: Callable[[Event], None],
) -> None:
    """Abort a peer that stalls or sends too much, and leave no file of a broken transfer."""
    association: Any = event.assoc
    connection, dimse = association.dul.socket, association.dimse
    receive = dimse.receive_primitive
    connection.socket.settimeout(timeout_s)
    arrivals: list[Arrival] = []

    def new_arrival() -> Arrival:
        arrivals[:] = [*(each for each in arrivals if not each.is_taken), Arrival(folder)]
        return arrivals[-1]

    def discard_untaken(_: Event) -> None:
        for each in arrivals:
            if not each.is_taken:
                each.discard()

    def bounded_receive(primitive: object) -> None:
        _new_arrival.set(new_arrival)
        try:
            receive(primitive)
            if _fits(dimse.message, most_bytes):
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
    """pynetdicom's own takes any length, and asks for 4 kB of it at a time."""
    if count > _PDU_SLACK * MOST_PDU_BYTES:
        raise OSError("PDU too long")
    data = bytearray()
    while len(data) < count and (more := connection.socket.recv(count - len(data))):
        data += more
    return data


def _fits(message: Any, most_bytes: int) -> bool:
    if message is None:
        return True
    held = (message.encoded_command_set, message.data_set)
    in_file = message._data_set_file.size if message._data_set_file else 0
    in_memory = sum(each.seek(0, SEEK_END) for each in held)
    return bool(in_file <= most_bytes and in_memory <= _MOST_MESSAGE_BYTES)


def _temporary_file(**_: object) -> Arrival:
    return _new_arrival.get()()
