"""A Storage SCP that streams each object to a file and hands it over."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pynetdicom import AE, _config, evt
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from ai.errors import UserError
from dicom_io.errors import UnreadableError
from dicom_io.network.guards import MOST_PDU_BYTES, bound_connection, configure, drop_partial
from dicom_io.reading.decoder import SYNTAXES
from dicom_io.reading.files import MOST_BYTES, read_header
from dicom_io.reading.pixels import MAYBE_LOSSY

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000


@dataclass(frozen=True)
class Caller:
    ae_title: str
    address: str


class CannotKeepError(Exception):
    """The object is sound but cannot be kept just now. The sender should try again."""


@dataclass(frozen=True)
class Listener:
    """`keep` must move the file away, and may return only once the object is durable."""

    ae_title: str
    incoming: Path  # on the same file system as the place where `keep` puts files
    keep: Callable[[Path, Dataset, Caller], None]
    admit: Callable[[Caller], bool] = lambda caller: True
    most_bytes: int = MOST_BYTES
    timeout_s: float = 120

    def start(self, host: str, port: int) -> AE:
        """Serve in the background until the AE is shut down."""
        configure()
        _config.STORE_RECV_CHUNKED_DATASET = True
        # Any class is taken, private ones too, so that a device's queue never blocks on one.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        tempfile.tempdir = str(self.incoming)  # pynetdicom has no setting of its own for this
        ae = AE(self.ae_title)
        ae.add_supported_context(Verification)
        ae.maximum_pdu_size, ae.maximum_associations = MOST_PDU_BYTES, 32
        ae.acse_timeout, ae.network_timeout = 10, self.timeout_s
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, bound_connection, [self.most_bytes, self.timeout_s]),
            (evt.EVT_CONN_CLOSE, drop_partial),
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_C_STORE, self._on_store),
        ]
        try:
            ae.start_server((host, port), block=False, evt_handlers=handlers)
        except OSError as error:
            raise _cannot_listen(host, port, error) from error
        return ae

    def _on_request(self, event: Event) -> None:
        request, caller = event.assoc.requestor.primitive, _caller(event)
        assert request is not None
        if request.called_ae_title.strip() != self.ae_title:
            _reject(event, 0x07, f"it called {request.called_ae_title!r}, not {self.ae_title!r}")
        elif not self.admit(caller):
            _reject(event, 0x03, "it is not among the senders in the settings")
        # The sender's first choice is taken, unless another keeps more, or only another is read.
        for context in request.presentation_context_definition_list:
            context.transfer_syntax = sorted(
                context.transfer_syntax, key=lambda s: (s in MAYBE_LOSSY, s not in SYNTAXES)
            )

    def _on_store(self, event: Event) -> Dataset:
        path, caller = event.dataset_path, _caller(event)
        try:
            self.keep(path, read_header(path), caller)
        except (UnreadableError, CannotKeepError, OSError) as error:
            logger.warning("Refused an object from %s: %s", caller.ae_title, error)
            is_damaged = isinstance(error, UnreadableError)
            return _status(CANNOT_UNDERSTAND if is_damaged else OUT_OF_RESOURCES, str(error))
        except Exception:
            logger.exception(
                "Refused an object from %s after an unexpected error.", caller.ae_title
            )
            return _status(OUT_OF_RESOURCES, "Internal error")
        finally:
            path.unlink(missing_ok=True)
        return _status(SUCCESS)


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise _cannot_listen(host, port, error) from error


def _cannot_listen(host: str, port: int, error: OSError) -> UserError:
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
    return UserError(
        f"Cannot listen on {host} port {port} ({cause}): free the port, or change [listener] in "
        "the settings."
    )


def _caller(event: Event) -> Caller:
    requestor = event.assoc.requestor
    assert requestor.primitive is not None
    return Caller(requestor.primitive.calling_ae_title.strip(), requestor.address)


def _reject(event: Event, diagnostic: int, reason: str) -> None:
    caller = _caller(event)
    logger.warning("Rejected %r at %s: %s.", caller.ae_title, caller.address, reason)
    event.assoc.acse.send_reject(0x01, 0x01, diagnostic)
    event.assoc.kill()


def _status(code: int, comment: str = "") -> Dataset:
    status = Dataset()
    status.Status = code
    if comment:
        status.ErrorComment = comment.encode("ascii", "replace").decode()[:64]
    return status
