"""Build peers from the settings: DICOM and DICOMweb. Each call rereads their secrets."""

from base64 import b64encode

from ai.core.errors import UserError
from dicom_io.network.association import Peer
from dicom_io.network.stow import WebPeer
from worker.settings.model import Settings
from worker.settings.peers import DicomDestination, Sender, WebDestination
from worker.settings.values import read_secret


def dicom_peer(settings: Settings, node: Sender | DicomDestination) -> Peer:
    """Return the address and TLS context for calling a sender or a destination."""
    assert node.port is not None
    tls = settings.tls.credentials().as_client() if node.tls else None
    return Peer(node.ae_title, node.host, node.port, tls, node.tls_name)


def web_peer(settings: Settings, to: WebDestination) -> WebPeer:
    """Return the URL, TLS context and Authorization header for a DICOMweb destination."""
    headers = {}
    if to.token_file:
        if not (token := read_secret(to.token_file)).isascii():
            raise UserError(f"The token in {to.token_file} is not ASCII: save it as plain text.")
        headers["Authorization"] = f"Bearer {token}"
    if to.password_file:
        login = f"{to.username}:{read_secret(to.password_file)}"
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    tls = settings.tls.credentials().as_client()
    tls.load_default_certs()  # trust the system's CAs too; the host name must still match
    return WebPeer(to.url, tls, headers)
