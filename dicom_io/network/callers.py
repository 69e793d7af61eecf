"""Who asks something of us, and the ways of saying no."""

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
    ae_title: str  # empty if it was turned away before it gave one
    address: str
    tls: bool = False


Refused = Callable[[Caller, str, int | None], None]  # told the reason, and any status


class RefusalError(Exception):
    """Its text goes to the caller, into the log and on record."""

    status: int


class CannotKeepError(RefusalError):
    """The request is sound but cannot be kept just now. The caller should try again."""

    status = OUT_OF_RESOURCES


class NotAllowedError(RefusalError):
    """The caller may connect, but not for this."""

    status = NOT_AUTHORIZED


def caller_of(event: Event) -> Caller:
    """The other end, whichever of us opened the association."""
    association = event.assoc
    other = association.requestor if association.is_acceptor else association.acceptor
    request = association.requestor.primitive
    assert request is not None
    title = request.calling_ae_title if association.is_acceptor else request.called_ae_title
    connection = association.dul.socket and association.dul.socket.socket
    return Caller(
        title.strip(), plain_address(other.address), isinstance(connection, ssl.SSLSocket)
    )


def plain_address(address: str) -> str:
    """An IPv6 socket shows an IPv4 caller behind a prefix."""
    return address.removeprefix("::ffff:")


def log_refusal(caller: Caller, reason: str, status: int | None) -> None:
    logger.warning("Refused %r at %s. %s", caller.ae_title, caller.address, reason)


def answer(status: int, comment: str = "") -> Dataset:
    made = Dataset()
    made.Status = status
    if comment:
        made.ErrorComment = comment.encode("ascii", "replace").decode()[:64]
    return made
