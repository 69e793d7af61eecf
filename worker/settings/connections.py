"""From the settings to a peer. Certificates and secrets are read anew each time."""

from base64 import b64encode

from ai.core.errors import UserError
from dicom_io.network.association import Peer
from dicom_io.network.stow import WebPeer
from worker.settings.model import Settings
from worker.settings.peers import DicomDestination, Sender, WebDestination
from worker.settings.values import read_secret


def dicom_peer(settings: Settings, node: Sender | DicomDestination) -> Peer:
    assert node.port is not None
    tls = settings.tls.credentials().as_client() if node.tls else None
    return Peer(node.ae_title, node.host, node.port, tls, node.tls_name)


def web_peer(settings: Settings, to: WebDestination) -> WebPeer:
    headers = {}
    if to.token_file:
        if not (token := read_secret(to.token_file)).isascii():
            raise UserError(f"{to.token_file} holds characters that no token has: save it again.")
        headers["Authorization"] = f"Bearer {token}"
    if to.password_file:
        both = f"{to.username}:{read_secret(to.password_file)}"
        headers["Authorization"] = f"Basic {b64encode(both.encode()).decode()}"
    tls = settings.tls.credentials().as_client()
    tls.load_default_certs()  # as a browser would; the name in the url must still match
    return WebPeer(to.url, tls, headers)
