"""Access control for the DICOM listener: who may associate, and who may store objects."""

import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from pydicom import Dataset

from dicom_io.network.callers import Caller, NotAuthorizedError
from dicom_io.reading.header import text
from worker.settings.model import Settings
from worker.settings.peers import DicomDestination, Sender

NodeT = TypeVar("NodeT", Sender, DicomDestination)


@dataclass(eq=False)
class ExpectedObject:
    """An object that a back-fill or a recall has asked a PACS for. The listener admits it."""

    pacs: DicomDestination
    instance_uid: str
    wants_patient: Callable[[str], bool]  # a mixed-up study can hold another patient's objects
    was_unwanted: bool = False  # it arrived, and `wants_patient` refused it


class Admission:
    """Matches callers to the senders and destinations in the settings. With no senders listed, the
    listener is on loopback, and any caller there may send.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.expected: list[ExpectedObject] = []

    def knows(self, address: str) -> bool:
        """Whether to accept a TCP connection from this address, before its AE title is known."""
        hosts = [each.host for each in self._settings.nodes]
        if not self._settings.senders or address in hosts:
            return True
        return any(address in resolve_host(host) for host in hosts)

    def admit(self, caller: Caller) -> bool:
        """Whether to accept an association. A destination that is no sender may call only to report
        on storage commitment, or to return an object that a back-fill has asked for.
        """
        asked = [each.pacs.name for each in list(self.expected)]
        return self.may_store(caller) or any(
            each.commitment or each.name in asked for each in self.destinations(caller)
        )

    def may_store(self, caller: Caller) -> bool:
        return not self._settings.senders or self.sender(caller) is not None

    def sender(self, caller: Caller) -> Sender | None:
        return next(iter(_matching(self._settings.senders, caller)), None)

    def destinations(self, caller: Caller) -> list[DicomDestination]:
        return _matching(self._settings.dicom_destinations, caller)

    def fetched_from(self, header: Dataset) -> DicomDestination | None:
        """Return the PACS that a back-fill asked for this object, or None if none did. Raise
        NotAuthorizedError if the object's patient is not on that back-fill's list.
        """
        for each in list(self.expected):
            if each.instance_uid == text(header, "SOPInstanceUID"):
                if not each.wants_patient(text(header, "PatientID")):
                    each.was_unwanted = True
                    raise NotAuthorizedError("The object's patient is not on the back-fill's list.")
                return each.pacs
        return None


def _matching(nodes: Iterable[NodeT], caller: Caller) -> list[NodeT]:
    """Return the nodes with the caller's AE title and address. One marked `tls` also needs TLS."""
    named = (e for e in nodes if e.ae_title == caller.ae_title and (caller.tls or not e.tls))
    return [each for each in named if caller.address in resolve_host(each.host)]


def resolve_host(host: str) -> set[str]:
    """Return a host's IP addresses, or an empty set if its name cannot be resolved."""
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
