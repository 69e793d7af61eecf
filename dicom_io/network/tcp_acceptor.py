"""Accept TCP connections and do the TLS handshake, before an association is negotiated.

The handshake, from the TCP connection to the association request, has one deadline as a whole.
"""

import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from threading import Event, Thread

from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from ai.core.errors import UserError
from dicom_io.network.callers import Caller, OnRefusal, plain_address
from dicom_io.network.shares import MAX_CONNECTIONS, MAX_HANDSHAKES, ConnectionShares
from dicom_io.network.tls import cause

HANDSHAKE_S = 10
_POLL_S = 0.1  # past the deadline, while the listener itself is still deciding
_UNKNOWN = "The caller's address is not in the settings."
_TOO_MANY = f"The caller's address already has {MAX_CONNECTIONS} connections."
_DISPLACED = (
    f"The caller's address had over {MAX_HANDSHAKES} connections without an association, and the "
    "oldest was closed."
)


@dataclass(frozen=True)
class TcpAcceptor:
    """Accepts the connections on one port. `knows` says whether an address is in the settings."""

    knows: Callable[[str], bool]
    refused: OnRefusal
    tls: ssl.SSLContext | None
    shares: ConnectionShares
    handshake_s: float

    def open(self, ae: AE, host: str, port: int, handlers: list[evt.EventHandlerType]) -> None:
        """Serve in the background until the AE is shut down."""
        try:
            server = ae.make_server(
                (host, port),
                evt_handlers=handlers,
                server_class=_Server,
                request_handler=partial(_Connection, self),
            )
        except OSError as error:
            raise _cannot_listen(host, port, error) from error
        ae._servers.append(server)  # as AE.start_server does, but that takes no request handler
        Thread(target=server.serve_forever, daemon=True).start()


class _Server(ThreadedAssociationServer):
    request_queue_size, daemon_threads = 128, True


class _Connection(RequestHandler):
    """Serves a connection in its own thread, including the TLS handshake.

    pynetdicom does the handshake in the accepting thread, where a stalled one blocks all others.
    """

    def __init__(self, gate: TcpAcceptor, *arguments: object) -> None:
        self._gate = gate
        super().__init__(*arguments)  # type: ignore[arg-type]

    def handle(self) -> None:
        gate = self._gate
        self._deadline = time.monotonic() + gate.handshake_s
        self._caller = Caller("", plain_address(self.client_address[0]))
        self._was_cut = False
        is_known = gate.knows(self._caller.address)
        try:
            with gate.shares.connection(self._caller.address if is_known else None) as has_room:
                if has_room:
                    self._serve()
                else:
                    self._cut(_TOO_MANY if is_known else _UNKNOWN)
        finally:
            self.request.close()

    def _serve(self) -> None:
        with self._gate.shares.handshake(self._caller.address, partial(self._cut, _DISPLACED)):
            if not self._start_tls():
                return
            association = self._create_association()
            self._negotiate(association)
        association.join()

    def _start_tls(self) -> bool:
        """Do the TLS handshake if the port has TLS, and return False if it fails."""
        if tls := self._gate.tls:
            try:
                self.request.settimeout(self._gate.handshake_s)  # for the whole handshake
                self.request = tls.wrap_socket(self.request, True, do_handshake_on_connect=False)
                self.request.do_handshake()
            except OSError as error:
                self._cut(f"The TLS handshake failed: {cause(error)}.")
                return False
        return True

    def _negotiate(self, association: Association) -> None:
        """Start the association, and wait until it is accepted, closed or past the deadline."""
        is_settled = Event()
        for event in (evt.EVT_ACCEPTED, evt.EVT_CONN_CLOSE):
            association.bind(event, lambda _: is_settled.set())
        evt.trigger(association, evt.EVT_CONN_OPEN, {"address": self.client_address})
        association.start()
        while not is_settled.wait(max(self._deadline - time.monotonic(), _POLL_S)):
            if not association.requestor.primitive:
                self._cut(f"No association was requested within {self._gate.handshake_s:g} s.")
                break
            if association.is_rejected or not association.is_alive():
                self._cut(None)
                break
        if not association.requestor.primitive:
            # Wake the association's thread, which would wait for a request until its timeout.
            association.dul.to_user_queue.put(None)  # type: ignore[arg-type]

    def _cut(self, reason: str | None) -> None:
        """End the connection, from any thread, and record the first reason that is given."""
        was_cut, self._was_cut = self._was_cut, True
        if reason and not was_cut:
            self._gate.refused(self._caller, reason, None)
        with suppress(OSError):  # SSLSocket's own method would drop the TLS state under a reader
            socket.socket.shutdown(self.request, socket.SHUT_RDWR)


def listen(host: str, port: int, section: str) -> socket.socket:
    """Open a listening socket. An error names `section`, the settings section that has the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise _cannot_listen(host, port, error, section) from error


def check_port(host: str, port: int, section: str = "listener") -> None:
    """Raise UserError if the port cannot be listened on."""
    listen(host, port, section).close()


def _cannot_listen(host: str, port: int, error: OSError, section: str = "listener") -> UserError:
    reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
    return UserError(
        f"Cannot listen on {host} port {port} ({reason}): free the port, or change [{section}] in "
        "the settings."
    )
