"""The SCP that devices call: it accepts or rejects associations, and negotiates their contexts."""

import ssl
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pynetdicom import AE, _config, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicom_io.network.callers import Caller, caller_of
from dicom_io.network.commitment import PUSH_MODEL, CommitmentHandler
from dicom_io.network.configuration import configure_pynetdicom
from dicom_io.network.limits import MAX_PDU_BYTES
from dicom_io.network.shares import AssociationSlots, ConnectionShares
from dicom_io.network.storage_scp import StorageSCP
from dicom_io.network.tcp_acceptor import HANDSHAKE_S, TcpAcceptor
from dicom_io.reading.decoder import SYNTAXES
from dicom_io.reading.pixels import MAYBE_LOSSY

_Codes = tuple[int, int, int]  # an A-ASSOCIATE-RJ's result, source and diagnostic
_CALLING_NOT_RECOGNIZED, _CALLED_NOT_RECOGNIZED = (1, 1, 3), (1, 1, 7)
_LOCAL_LIMIT_EXCEEDED = 2, 3, 2  # transient, so the caller tries again


class _ListenerAE(AE):
    def shutdown(self) -> None:
        """Stop serving, and close all connections.

        pynetdicom's version crashes when it aborts a connection that has no association yet.
        """
        for server in list(self._servers):
            server.shutdown()
        for association in self.active_associations:
            if association.is_established:
                association.abort()
            else:
                association.dul.kill_dul()


@dataclass(frozen=True)
class Listener:
    """A Verification, Storage and optionally Storage Commitment SCP.

    `admit` says whether a caller may associate, and `knows` whether its address is in the settings.
    """

    ae_title: str
    storing: StorageSCP
    committing: CommitmentHandler | None = None
    admit: Callable[[Caller], bool] = lambda caller: True
    knows: Callable[[str], bool] = lambda address: True
    handshake_s: float = HANDSHAKE_S
    _slots: AssociationSlots = field(default_factory=AssociationSlots, init=False)

    def start(self, host: str, ports: Mapping[int, ssl.SSLContext | None]) -> AE:
        """Serve each port, with TLS if it has a context, in the background until AE.shutdown."""
        configure_pynetdicom()
        # Accept every SOP class, private ones too, so that a device's queue never blocks on one.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        ae = _ListenerAE(self.ae_title)
        ae.add_supported_context(Verification)
        # pynetdicom's own limit and deadline record nothing, so ours must come first.
        ae.maximum_associations, ae.acse_timeout = sys.maxsize, 2 * self.handshake_s
        ae.maximum_pdu_size, ae.network_timeout = MAX_PDU_BYTES, self.storing.timeout_s
        handlers = [(evt.EVT_REQUESTED, self._on_request), self.storing.limits.handler()]
        handlers += self.storing.handlers()
        if self.committing:
            ae.add_supported_context(PUSH_MODEL, scu_role=True, scp_role=True)
            handlers += self.committing.handlers()
        shares = ConnectionShares()
        for port, tls in ports.items():
            acceptor = TcpAcceptor(self.knows, self.storing.refused, tls, shares, self.handshake_s)
            acceptor.open(ae, host, port, handlers)
        return ae

    def _on_request(self, event: Event) -> None:
        request = event.assoc.requestor.primitive
        assert request is not None
        # If this handler raises, pynetdicom accepts the association, so an error must reject it.
        rejection: tuple[_Codes, str] | None = _CALLING_NOT_RECOGNIZED, "Internal error."
        try:
            rejection = self._find_rejection(request.called_ae_title.strip(), event)
        finally:
            if rejection:
                self._reject(event, *rejection)
        # Prefer lossless transfer syntaxes, then those that we can decode, then the sender's order.
        for context in request.presentation_context_definition_list:
            context.transfer_syntax = sorted(
                context.transfer_syntax, key=lambda s: (s in MAYBE_LOSSY, s not in SYNTAXES)
            )

    def _find_rejection(self, called: str, event: Event) -> tuple[_Codes, str] | None:
        """Return the A-ASSOCIATE-RJ codes and a message, or None to accept the association."""
        caller = caller_of(event)
        if called != self.ae_title:
            return _CALLED_NOT_RECOGNIZED, f"Called AE title is {called!r}, not {self.ae_title!r}."
        if not self.admit(caller):
            how = "with" if caller.tls else "without"
            return _CALLING_NOT_RECOGNIZED, f"No sender has that AE title and address, {how} TLS."
        if reason := self._slots.take(event.assoc, caller.address):
            return _LOCAL_LIMIT_EXCEEDED, reason
        return None

    def _reject(self, event: Event, codes: _Codes, reason: str) -> None:
        try:
            self.storing.refused(caller_of(event), reason, None)
        finally:
            event.assoc.acse.send_reject(*codes)
            event.assoc.kill()
