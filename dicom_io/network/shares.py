"""Share the listener's connections and associations, so that no address can crowd out another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from pynetdicom.association import Association

MAX_ASSOCIATIONS = 32  # each has two threads that poll
MAX_HANDSHAKES = 16  # for each address: as many as it can have associations
MAX_CONNECTIONS = 64  # for each address: those two kinds, and as many again that are closing
MAX_UNKNOWN_CALLERS = 4  # served at once, so that their AE titles are recorded with the refusal


class ConnectionShares:
    """Counts each address's TCP connections, and those of them that are still in the handshake."""

    def __init__(self) -> None:
        self._lock, self._open = Lock(), Counter[str | None]()
        self._handshakes = defaultdict[str, list[Callable[[], None]]](list)

    @contextmanager
    def connection(self, address: str | None) -> Iterator[bool]:
        """Count a connection, and yield whether it may be served. None is any unknown address."""
        with self._lock:
            has_room = self._open[address] < (MAX_CONNECTIONS if address else MAX_UNKNOWN_CALLERS)
            self._open += Counter({address: int(has_room)})
        try:
            yield has_room
        finally:
            with self._lock:
                self._open -= Counter({address: int(has_room)})

    @contextmanager
    def handshake(self, address: str, close: Callable[[], None]) -> Iterator[None]:
        """Count a handshake. If its address has too many, call the `close` of the oldest.

        A device needs only moments, so it gets in even if it shares a stalled peer's address.
        """
        with self._lock:
            (pending := self._handshakes[address]).append(close)
            close_oldest = pending.pop(0) if len(pending) > MAX_HANDSHAKES else None
        try:
            if close_oldest:
                close_oldest()
            yield
        finally:
            with self._lock:
                self._handshakes[address] = [e for e in self._handshakes[address] if e is not close]
                if not self._handshakes[address]:
                    del self._handshakes[address]


class AssociationSlots:
    """Gives an address another association only while it has fewer than are free."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._addresses: dict[Association, str] = {}

    def take(self, association: Association, address: str) -> str | None:
        """Give an association a slot until it ends, and return None, or say why it gets none."""
        with self._lock:
            self._addresses = {
                each: at
                for each, at in self._addresses.items()
                if each.is_alive() and not (each.is_released or each.is_aborted or each.is_rejected)
            }
            free = MAX_ASSOCIATIONS - len(self._addresses)
            if not free:
                return f"All {MAX_ASSOCIATIONS} associations are in use."
            if list(self._addresses.values()).count(address) >= free:
                return "The caller's address already has its share of the associations."
            self._addresses[association] = address
            return None
