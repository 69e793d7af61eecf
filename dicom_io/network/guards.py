"""Limits that pynetdicom lacks on an incoming connection, and one that it draws too tight.

These reach into its private attributes, so its version is pinned and each has a test.
"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from pynetdicom import _config
from pynetdicom.events import Event

logger = logging.getLogger(__name__)

MOST_PDU_BYTES = 1 << 17
_LONGEST_UID = 256
_PDU_SLACK = 8  # some senders overshoot what was agreed; an association request is not bound by it


def configure() -> None:
    """For both roles. By default an over-long UID aborts the association, and blocks a queue."""
    _config.LOG_HANDLER_LEVEL = "none"
    _config.VALIDATORS["UI"] = lambda uid: (0 < len(uid) <= _LONGEST_UID, "is empty or too long")


def drop_partial(event: Event) -> None:
    """Delete the file of a transfer that broke off. It holds patient data and has no row."""
    if file := _partial_file(event):
        Path(file.name).unlink(missing_ok=True)
        with suppress(OSError):
            file.close()


def bound_connection(event: Event, most_bytes: int, timeout_s: float) -> None:
    """Abort a sender that stalls or sends too much, or whose object the disk cannot take."""
    association: Any = event.assoc
    connection, dimse = association.dul.socket, association.dimse
    recv, receive = connection.recv, dimse.receive_primitive
    connection.socket.settimeout(timeout_s)

    def bounded_recv(count: int) -> bytearray:
        if count > _PDU_SLACK * MOST_PDU_BYTES:
            raise OSError("PDU too long")
        return bytearray(recv(count))

    def bounded_receive(primitive: object) -> None:
        try:
            receive(primitive)
            file = _partial_file(event)
            fits = not file or file.tell() <= most_bytes
        except (OSError, ValueError):
            fits = False
        if not fits:
            if _partial_file(event) and not _partial_file(event).closed:
                logger.warning("Aborted a transfer: it was too large, or the disk is full.")
            drop_partial(event)
            association.dul.event_queue.put("Evt19")  # the state machine's "invalid PDU": abort

    connection.recv, dimse.receive_primitive = bounded_recv, bounded_receive


def _partial_file(event: Event) -> Any:
    message = event.assoc.dimse.message
    return message._data_set_file if message else None
