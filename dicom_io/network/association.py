"""Open an association, with a time limit on every wait."""

import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from dicom_io.network.errors import NoAnswerError, RejectedError, SendError, UnreachableError
from dicom_io.network.guards import configure
from dicom_io.network.tls import why_no_handshake

CONNECT_S, SILENCE_S = 10, 120


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int
    tls: ssl.SSLContext | None = None
    tls_name: str | None = None  # in its certificate, if that is not the host

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.host} port {self.port}"


@contextmanager
def associate(
    peer: Peer,
    calling: str,
    contexts: list[PresentationContext],
    *,
    roles: Sequence[Any] = (),
    handlers: Sequence[evt.EventHandlerType] = (),
    answer_s: float = SILENCE_S,
) -> Iterator[Association]:
    configure()
    ae = AE(calling)
    ae.connection_timeout, ae.dimse_timeout, ae.network_timeout = CONNECT_S, answer_s, answer_s
    try:
        association = ae.associate(
            peer.host,
            peer.port,
            contexts,
            peer.ae_title,
            ext_neg=list(roles),
            tls_args=(peer.tls, peer.tls_name or peer.host) if peer.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, _tune), *handlers],
        )
    except OSError as error:
        raise _unreachable(peer) from error
    if association.is_rejected:
        raise RejectedError(f"{peer} rejected us: check its AE title, and that it knows {calling}.")
    if not association.is_established:
        if association.rejected_contexts:
            kind = uid.UID(contexts[0].abstract_syntax or "").name
            raise SendError(f"{peer} does not accept {kind}.")
        raise _unreachable(peer)
    try:
        yield association
    finally:
        association.release()


def status_of(peer: Peer, answer: Dataset, what: str) -> int:
    """Success or a warning."""
    if "Status" not in answer:
        raise NoAnswerError(f"{peer} broke off or fell silent before it answered.")
    status = int(answer.Status)
    if code_to_category(status) not in ("Success", "Warning"):
        raise SendError(f"{peer} refused {what} with status 0x{status:04X}.", status)
    return status


def _tune(event: Event) -> None:
    if event.assoc.dul.socket and (connection := event.assoc.dul.socket.socket):
        # Without a timeout of its own, a send to a frozen peer hangs for ever.
        connection.settimeout(SILENCE_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _unreachable(peer: Peer) -> UnreachableError:
    """pynetdicom only logs why a handshake failed, so it is tried once more to find out."""
    if peer.tls:
        with suppress(OSError), socket.create_connection((peer.host, peer.port), CONNECT_S) as tcp:
            why = why_no_handshake(tcp, peer.tls, peer.tls_name or peer.host)
            return UnreachableError(f"{peer} {why}.")
    return UnreachableError(
        f"{peer} cannot be reached: check that it is running, and its host and port."
    )
