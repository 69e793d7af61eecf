"""Limit the size and duration of what a peer sends on a connection, whichever side opened it.

This uses private attributes of pynetdicom, so its version is pinned and each limit has a test.
"""

import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from io import SEEK_END
from pathlib import Path
from typing import Any

from pynetdicom import evt
from pynetdicom.events import Event

from dicom_io.network.callers import OnRefusal, caller_of, log_refusal
from dicom_io.network.incoming_file import IncomingFile, file_maker

MAX_PDU_BYTES = 1 << 17
MAX_MESSAGE_BYTES = 1 << 23  # for what is held in memory: all but C-STORE data sets
MIN_PROGRESS_BYTES = 1 << 16  # of a message, in each timeout: a tenth of the speed of a modem
MAX_WAITING_MESSAGES = 4  # a peer that does not wait for our responses is then no longer read
# Some senders exceed the negotiated PDU length, and it does not apply to an association request.
_PDU_SLACK = 8
_IS_COMMAND, _IS_LAST = 1, 2  # the bits of a fragment's message control header

_TOO_MUCH = "The peer sent more than the limit, and was cut off."
_TOO_SLOW = "The peer stalled or was too slow in the middle of a message, and was cut off."
_INVALID = "The peer sent an invalid message, and was cut off."


@dataclass(frozen=True)
class ConnectionLimits:
    """Aborts a connection whose peer stalls or sends too much, and reports it to `refused`."""

    timeout_s: float  # for each read and write
    refused: OnRefusal = log_refusal
    folder: Path | None = None  # for C-STORE data sets, if any are expected
    max_object_bytes: int = 0

    def handler(self) -> evt.EventHandlerType:
        return evt.EVT_CONN_OPEN, _Guard, [self]


class _Guard:
    """Enforces the limits on one connection, by wrapping the methods that pynetdicom reads with."""

    def __init__(self, event: Event, limits: ConnectionLimits) -> None:
        association: Any = event.assoc
        self._event, self._limits = event, limits
        self._dul, self._dimse = dul, dimse = association.dul, association.dimse
        self._files: list[IncomingFile] = []
        self._serving: list[object] = []  # the requests that are being handled
        self._since, self._received, self._is_cut_off = 0.0, 0, False
        self._socket = dul.socket.socket
        self._socket.settimeout(limits.timeout_s)  # or a send to a frozen peer hangs for ever
        dul.socket.recv = self._recv
        self._receive, dimse.receive_primitive = dimse.receive_primitive, self._receive_primitive
        self._poll, dul._is_transport_event = dul._is_transport_event, self._poll_unless_busy
        self._serve, association._serve_request = association._serve_request, self._serve_request
        self._act, dul.state_machine.do_action = dul.state_machine.do_action, self._do_action
        association.bind(evt.EVT_CONN_CLOSE, self._discard_untaken)

    def _recv(self, count: int) -> bytearray:
        """Replace pynetdicom's `recv`, which accepts any length and waits anew for each byte."""
        if count > _PDU_SLACK * MAX_PDU_BYTES:
            self._report(_TOO_MUCH)
            raise OSError("PDU too long")
        if self._dimse.message is None:
            self._since, self._received = time.monotonic(), 0
        data = bytearray()
        try:
            # A peer that writes a PDU in parts, as DCMTK does, holds each back until the last is
            # acknowledged. Linux would delay that by 40 ms, and forgets this option as it goes.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            while len(data) < count and (more := self._socket.recv(count - len(data))):
                data += more
                self._check_progress(len(more))
        except TimeoutError:
            self._report(_TOO_SLOW)
            raise
        return data

    def _check_progress(self, count: int) -> None:
        self._received += count
        if self._received >= MIN_PROGRESS_BYTES:
            self._since, self._received = time.monotonic(), 0
        elif time.monotonic() - self._since > (self._event.assoc.network_timeout or 0):
            raise TimeoutError

    def _receive_primitive(self, primitive: Any) -> None:
        if self._is_cut_off:
            return
        file_maker.set(self._new_file)
        reason = _INVALID
        with suppress(Exception):  # a damaged command makes the parser raise nearly anything
            if not self._repeats_command(primitive):
                self._receive(primitive)
                if self._is_within_limits():
                    return
                reason = _TOO_MUCH
        self._report(reason)
        self._discard_untaken()
        self._dul.event_queue.put("Evt19")  # the state machine's "invalid PDU": abort
        self._dimse.msg_queue.put((None, None))  # wakes a wait for a response

    def _repeats_command(self, primitive: Any) -> bool:
        """Whether a command goes on after its end. pynetdicom would parse it again each time."""
        has_ended = self._dimse.message is not None and self._dimse.message.context_id is not None
        for _, fragment in primitive.presentation_data_value_list:
            if fragment[0] & _IS_COMMAND:
                if has_ended:
                    return True
                has_ended = bool(fragment[0] & _IS_LAST)
        return False

    def _is_within_limits(self) -> bool:
        """Whether the DIMSE message received so far is within the limits for disk and memory."""
        if (message := self._dimse.message) is None:
            return True
        buffers = (message.encoded_command_set, message.data_set)
        in_file = message._data_set_file.size if message._data_set_file else 0
        in_memory = sum(each.seek(0, SEEK_END) for each in buffers)
        return bool(in_file <= self._limits.max_object_bytes and in_memory <= MAX_MESSAGE_BYTES)

    def _poll_unless_busy(self) -> bool:
        waiting = self._dimse.msg_queue.qsize() + len(self._serving)
        is_transferring = self._dul.state_machine.current_state == "Sta6"
        return not (is_transferring and waiting >= MAX_WAITING_MESSAGES) and bool(self._poll())

    def _serve_request(self, request: Any, context_id: int) -> None:
        self._serving.append(request)
        try:
            self._serve(request, context_id)
        finally:
            self._serving.remove(request)
            if file := getattr(request, "_dataset_file", None):  # an invalid request has no handler
                file.discard()

    def _do_action(self, event: str) -> None:
        """Close the connection if the state machine fails, after which pynetdicom reads no more."""
        try:
            self._act(event)
        except Exception:  # a damaged PDU makes the parser raise nearly anything
            if self._dul.state_machine.current_state in ("Sta2", "Sta5", "Sta6"):
                self._report(_INVALID)
            self._dul.kill_dul()
            self._dul.socket.close()
            self._dimse.msg_queue.put((None, None))  # wakes a wait for a response
            evt.trigger(self._event.assoc, evt.EVT_CONN_CLOSE)

    def _new_file(self) -> IncomingFile:
        if self._limits.folder is None:
            raise ValueError("No C-STORE is expected on this association.")
        untaken = (each for each in self._files if not each.is_taken)
        self._files = [*untaken, IncomingFile(self._limits.folder)]
        return self._files[-1]

    def _discard_untaken(self, _: Event | None = None) -> None:
        for each in self._files:
            if not each.is_taken:
                each.discard()

    def _report(self, reason: str) -> None:
        if not self._is_cut_off:
            self._is_cut_off = True
            self._limits.refused(caller_of(self._event), reason, None)
