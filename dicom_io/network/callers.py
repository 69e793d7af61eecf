"""Identify the peer that sent a request, and refuse requests with a DIMSE status."""

import logging
import ssl
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import Dataset
from pynetdicom.events import Event

logger = logging.getLogger(__name__)

SUCCESS, NOT_AUTHORIZED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0x0124, 0xA700, 0xC000


@dataclass(frozen=True)
class Caller:
    """The peer that sent a request."""

    ae_title: str  # empty if the connection was refused before the association request
    address: str
    tls: bool = False


OnRefusal = Callable[[Caller, str, int | None], None]  # called with the reason and any DIMSE status


class RefusalError(Exception):
    """Raised to refuse a request. Its message is sent to the caller, logged and recorded."""

    status: int


class OutOfResourcesError(RefusalError):
    """The request is valid but cannot be stored at the moment. The caller should try again."""

    status = OUT_OF_RESOURCES


class NotAuthorizedError(RefusalError):
    """The caller may associate, but is not authorized to make this request."""

    status = NOT_AUTHORIZED


def caller_of(event: Event) -> Caller:
    """Return the remote peer of an event's association, whichever side opened it."""
    association = event.assoc
    remote = association.requestor if association.is_acceptor else association.acceptor
    title = ""
    if request := association.requestor.primitive:
        title = request.calling_ae_title if association.is_acceptor else request.called_ae_title
    connection = association.dul.socket and association.dul.socket.socket
    return Caller(
        title.strip(), plain_address(remote.address), isinstance(connection, ssl.SSLSocket)
    )


def plain_address(address: str) -> str:
    """Remove the prefix with which an IPv6 socket reports an IPv4 address."""
    return address.removeprefix("::ffff:")


def log_refusal(caller: Caller, reason: str, status: int | None) -> None:
    logger.warning("Refused %r at %s. %s", caller.ae_title, caller.address, reason)


def build_status(status: int, comment: str = "") -> Dataset:
    """Build a DIMSE response's status, with the comment cut to 64 ASCII characters."""
    response = Dataset()
    response.Status = status
    if comment:
        response.ErrorComment = comment.encode("ascii", "replace").decode()[:64]
    return response
