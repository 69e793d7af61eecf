"""Accept TCP connections and do the TLS handshake, before an association is negotiated.

Connections from unknown addresses have their own limit, so that they cannot crowd out devices.
"""

import os
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import BoundedSemaphore, Thread

from pynetdicom import AE, evt
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from ai.core.errors import UserError
from dicom_io.network.callers import Caller, OnRefusal, plain_address
from dicom_io.network.tls import cause

HANDSHAKE_S = 10
MAX_UNKNOWN_CALLERS = 4  # served at once, so that their AE titles are recorded with the refusal


@dataclass(frozen=True)
class TcpAcceptor:
    """Accepts the connections on one port. `knows` says whether an address is in the settings."""

    knows: Callable[[str], bool]
    refused: OnRefusal
    tls: ssl.SSLContext | None
    strangers: BoundedSemaphore = field(
        default_factory=partial(BoundedSemaphore, MAX_UNKNOWN_CALLERS)
    )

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
        gate, caller = self._gate, Caller("", plain_address(self.client_address[0]))
        if gate.knows(caller.address):
            self._serve(caller)
        elif gate.strangers.acquire(blocking=False):
            try:
                self._serve(caller)
            finally:
                gate.strangers.release()
        else:
            gate.refused(caller, "The caller's address is not in the settings.", None)
            self.request.close()

    def _serve(self, caller: Caller) -> None:
        if tls := self._gate.tls:
            self.request.settimeout(HANDSHAKE_S)
            try:
                self.request = tls.wrap_socket(self.request, server_side=True)
            except OSError as error:
                self._gate.refused(caller, f"The TLS handshake failed: {cause(error)}.", None)
                return
        association = self._create_association()
        evt.trigger(association, evt.EVT_CONN_OPEN, {"address": self.client_address})
        association.start()
        association.join()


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
