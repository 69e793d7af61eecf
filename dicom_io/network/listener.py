"""The application entity that devices call: who may associate, and for what."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pynetdicom import AE, _config, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicom_io.network.callers import Caller, caller_of
from dicom_io.network.commitment import PUSH_MODEL, Committing
from dicom_io.network.gate import HANDSHAKE_S, Gate
from dicom_io.network.guards import MOST_PDU_BYTES, configure
from dicom_io.network.storing import Storing
from dicom_io.reading.decoder import SYNTAXES
from dicom_io.reading.pixels import MAYBE_LOSSY

MOST_ASSOCIATIONS = 32
_CALLING_NOT_RECOGNIZED, _CALLED_NOT_RECOGNIZED = 0x03, 0x07


class _Entity(AE):
    def shutdown(self) -> None:
        """pynetdicom also aborts a connection that is no association yet, and crashes on it."""
        for server in list(self._servers):
            server.shutdown()
        for association in self.active_associations:
            if association.is_established:
                association.abort()
            else:
                association.dul.kill_dul()


@dataclass(frozen=True)
class Listener:
    ae_title: str
    storing: Storing
    committing: Committing | None = None
    admit: Callable[[Caller], bool] = lambda caller: True
    knows: Callable[[str], bool] = lambda address: True

    def start(self, host: str, ports: Mapping[int, ssl.SSLContext | None]) -> AE:
        """Serve in the background until the AE is shut down."""
        configure()
        # Any class is taken, private ones too, so that a device's queue never blocks on one.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        ae = _Entity(self.ae_title)
        ae.add_supported_context(Verification)
        ae.maximum_pdu_size, ae.maximum_associations = MOST_PDU_BYTES, MOST_ASSOCIATIONS
        ae.acse_timeout, ae.network_timeout = HANDSHAKE_S, self.storing.timeout_s
        handlers = [(evt.EVT_REQUESTED, self._on_request), *self.storing.handlers()]
        if self.committing:
            ae.add_supported_context(PUSH_MODEL, scu_role=True, scp_role=True)
            handlers += self.committing.handlers()
        for port, tls in ports.items():
            Gate(self.knows, self.storing.refused, tls).open(ae, host, port, handlers)
        return ae

    def _on_request(self, event: Event) -> None:
        request = event.assoc.requestor.primitive
        assert request is not None
        # pynetdicom logs what this handler raises and accepts, so any doubt must end in rejection.
        fault: tuple[int, str] | None = _CALLING_NOT_RECOGNIZED, "Internal error."
        try:
            fault = self._fault(request.called_ae_title.strip(), caller_of(event))
        finally:
            if fault:
                self._reject(event, *fault)
        # The sender's first choice is taken, unless another keeps more, or only another is read.
        for context in request.presentation_context_definition_list:
            context.transfer_syntax = sorted(
                context.transfer_syntax, key=lambda s: (s in MAYBE_LOSSY, s not in SYNTAXES)
            )

    def _fault(self, called: str, caller: Caller) -> tuple[int, str] | None:
        if called != self.ae_title:
            return _CALLED_NOT_RECOGNIZED, f"It called {called!r}, not {self.ae_title!r}."
        if not self.admit(caller):
            how = "with" if caller.tls else "without"
            return _CALLING_NOT_RECOGNIZED, f"No sender has that title and address, {how} TLS."
        return None

    def _reject(self, event: Event, diagnostic: int, reason: str) -> None:
        try:
            self.storing.refused(caller_of(event), reason, None)
        finally:
            event.assoc.acse.send_reject(0x01, 0x01, diagnostic)
            event.assoc.kill()
