"""Who may connect, and as what."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from dicom_io.network.callers import Caller
from worker.settings import DicomDestination, Sender, Settings

Known = TypeVar("Known", Sender, DicomDestination)


@dataclass(frozen=True)
class Expected:
    """An object that a back-fill is fetching."""

    pacs: DicomDestination
    instance_uid: str


class Admission:
    """With no senders listed, the listener is on loopback, and anyone there may send."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.expected: dict[str, Expected] = {}  # by the name of the PACS

    def knows(self, address: str) -> bool:
        hosts = [each.host for each in self._settings.nodes]
        if not self._settings.senders or address in hosts:
            return True
        return any(address in addresses(host) for host in hosts)

    def admit(self, caller: Caller) -> bool:
        """A PACS may call back only to report on commitment, or with what we have asked it for."""
        return self.may_store(caller) or any(
            each.commitment or each.name in self.expected for each in self.destinations(caller)
        )

    def may_store(self, caller: Caller) -> bool:
        return not self._settings.senders or self.sender(caller) is not None

    def sender(self, caller: Caller) -> Sender | None:
        return next(iter(_matching(self._settings.senders, caller)), None)

    def destinations(self, caller: Caller) -> list[DicomDestination]:
        return _matching(self._settings.dicom_destinations, caller)

    def fetched_from(self, instance_uid: str) -> DicomDestination | None:
        asked = list(self.expected.values())
        return next((each.pacs for each in asked if each.instance_uid == instance_uid), None)


def _matching(nodes: Iterable[Known], caller: Caller) -> list[Known]:
    named = (e for e in nodes if e.ae_title == caller.ae_title and (caller.tls or not e.tls))
    return [each for each in named if caller.address in addresses(each.host)]


def addresses(host: str) -> set[str]:
    try:
        return {str(info[4][0]) for info in socket.getaddrinfo(host, None)}
    except OSError:
        return set()
