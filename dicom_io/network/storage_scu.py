"""A Storage and Verification SCU: send C-STORE and C-ECHO."""

from pathlib import Path

from pydicom import uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import _config, build_context
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicom_io.core.errors import UnreadableError
from dicom_io.network.association import Peer, associate, check_status
from dicom_io.network.errors import SendError
from dicom_io.reading.decoder import decompress
from dicom_io.reading.files import read_header

_UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


def echo(peer: Peer, calling: str) -> None:
    """Send a C-ECHO. Raise SendError if it fails."""
    with associate(peer, calling, [build_context(Verification)]) as association:
        check_status(peer, association.send_c_echo(), "C-ECHO")


def store(peer: Peer, calling: str, path: Path) -> int:
    """Send a file by C-STORE, and return the Success or Warning status, or raise SendError.

    The file's bytes are sent unchanged if the peer accepts their transfer syntax. Otherwise the
    object is converted to uncompressed little endian.
    """
    meta = read_file_meta_info(path)
    own = meta.TransferSyntaxUID
    syntaxes = dict.fromkeys([own, *_UNCOMPRESSED])
    contexts = [build_context(meta.MediaStorageSOPClassUID, syntax) for syntax in syntaxes]
    _config.STORE_SEND_CHUNKED_DATASET = True
    with associate(peer, calling, contexts) as association:
        if any(own in context.transfer_syntax for context in association.accepted_contexts):
            response = association.send_c_store(path)
        else:
            try:
                header = read_header(path)
                dataset = decompress(path, header) if own.is_compressed else header
                response = association.send_c_store(dataset)
            except (UnreadableError, ValueError, RuntimeError) as error:
                raise SendError(
                    f"{peer} does not accept {own.name}, and the object cannot be converted."
                ) from error
    return check_status(peer, response, "the object")
