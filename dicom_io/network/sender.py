"""A Storage and Verification SCU."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydicom import dcmread, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import AE, _config, build_context
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.status import code_to_category

from dicom_io.errors import UnreadableError
from dicom_io.network.guards import configure
from dicom_io.reading.decoder import decompressed
from dicom_io.reading.files import read_header

_CONNECT_S, _SILENCE_S = 10, 120
_PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.host} port {self.port}"


class SendError(Exception):
    """The peer did not say that it has the object. The text is one sentence."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class RejectedError(SendError):
    """The peer speaks DICOM, but not to us."""


def echo(peer: Peer, calling: str) -> None:
    with _associate(peer, calling, [build_context(Verification)]) as association:
        if association.send_c_echo().get("Status") != 0:
            raise SendError(f"{peer} did not answer C-ECHO with Success.")


def store(peer: Peer, calling: str, path: Path) -> int:
    """Send the file's own bytes if the peer takes their syntax. Return Success or a warning."""
    meta = read_file_meta_info(path)
    own = meta.TransferSyntaxUID
    syntaxes = dict.fromkeys([own, *_PLAIN])
    contexts = [build_context(meta.MediaStorageSOPClassUID, syntax) for syntax in syntaxes]
    _config.STORE_SEND_CHUNKED_DATASET = True
    with _associate(peer, calling, contexts) as association:
        if any(own in context.transfer_syntax for context in association.accepted_contexts):
            answer = association.send_c_store(path)
        else:
            try:
                dataset = (
                    decompressed(path, read_header(path)) if own.is_compressed else dcmread(path)
                )
                answer = association.send_c_store(dataset)
            except (UnreadableError, ValueError, RuntimeError) as error:
                raise SendError(
                    f"{peer} does not take {own.name}, and it cannot be converted."
                ) from error
    if "Status" not in answer:
        raise SendError(f"{peer} broke off or fell silent before it answered.")
    status = int(answer.Status)
    if code_to_category(status) not in ("Success", "Warning"):
        raise SendError(f"{peer} refused the object with status 0x{status:04X}.", status)
    return status


@contextmanager
def _associate(
    peer: Peer, calling: str, contexts: list[PresentationContext]
) -> Iterator[Association]:
    configure()
    ae = AE(calling)
    ae.connection_timeout, ae.dimse_timeout, ae.network_timeout = _CONNECT_S, _SILENCE_S, _SILENCE_S
    unreachable = f"{peer} cannot be reached: check that it is running, and its host and port."
    try:
        association = ae.associate(peer.host, peer.port, contexts, peer.ae_title)
    except OSError as error:
        raise SendError(unreachable) from error
    if association.is_rejected:
        raise RejectedError(f"{peer} rejected us: check its AE title, and that it knows {calling}.")
    if not association.is_established:
        if association.rejected_contexts:
            kind = uid.UID(contexts[0].abstract_syntax or "").name
            raise SendError(f"{peer} does not accept {kind}.")
        raise SendError(unreachable)
    try:
        if association.dul.socket and (connection := association.dul.socket.socket):
            # Without a timeout of its own, a send to a frozen peer hangs for ever.
            connection.settimeout(_SILENCE_S)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield association
    finally:
        association.release()
