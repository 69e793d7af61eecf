"""STOW-RS, against Orthanc."""

from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from pydicom import dcmread

from dicom_io.network.errors import SendError
from dicom_io.network.stow import probe, stow
from tests.support import peers
from tests.support.builders import receive, save, tiny_scan
from tests.support.queries import audit
from worker.delivery.sending import DeliverySender
from worker.settings.connections import web_peer
from worker.settings.model import Settings

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def peer_of(settings: Settings):
    return web_peer(settings, settings.destinations[0])


def test_stow_sends_an_object_unchanged_using_the_password_file(configure, database, tmp_path):
    users = {"AuthenticationEnabled": True, "RegisteredUsers": {"eyes": "hunter2"}}
    orthanc = peers.Orthanc(tmp_path / "orthanc", Plugins=[peers.DICOMWEB], **users)
    orthanc.headers = {"Authorization": f"Basic {b64encode(b'eyes:hunter2').decode()}"}
    url, secret = f"http://127.0.0.1:{orthanc.http_port}/dicom-web/studies/", tmp_path / "secret"
    settings = configure(
        destinations=[{"name": "web", "url": url, "username": "eyes", "password_file": secret}]
    )
    sender = DeliverySender(settings.destinations[0], settings, database)
    receive(settings, database, tiny_scan())
    with orthanc:
        secret.write_text("hunter3\n")
        with pytest.raises(SendError, match="401: check the password"):
            probe(peer_of(settings))
        secret.write_text("hunter2\n")
        probe(peer_of(settings))
        assert sender.send_next()
        (held,) = orthanc.download_all(tmp_path / "held")
        no_study = tiny_scan()
        del no_study.StudyInstanceUID
        with pytest.raises(SendError, match=r"refused|did not confirm"):
            stow(peer_of(settings), save(no_study, tmp_path / "homeless.dcm"))
    (scan,) = audit(database, "scans")
    (source,) = scan["delivery"]["objects"]
    assert (source["state"], source["status"]) == ("delivered", "0x0000")
    assert held.read_bytes() == (settings.data_dir / scan["source"]).read_bytes()


def test_https_checks_both_certificates(configure, authority, tmp_path):
    """Debian's Orthanc drops its own HTTPS connections, so stunnel stands in front of it."""
    server, own, port = authority.issue("web"), authority.issue("octopacs"), peers.free_port()
    orthanc = peers.Orthanc(tmp_path / "orthanc", Plugins=[peers.DICOMWEB])
    (tmp_path / "stunnel.conf").write_text(
        f"""foreground = yes
[web]
accept = 127.0.0.1:{port}
connect = 127.0.0.1:{orthanc.http_port}
cert = {server.certificate}
key = {server.key}
CAfile = {server.trusted}
verifyChain = yes
"""
    )
    path = save(scan := tiny_scan(), tmp_path / "scan.dcm")
    to = [{"name": "web", "url": f"https://127.0.0.1:{port}/dicom-web"}]
    ours, theirs = {"certificate": own.certificate, "key": own.key}, {"trusted": own.trusted}
    with orthanc, peers.running([peers.program("stunnel4", "stunnel4"), "stunnel.conf"], port):
        with pytest.raises(SendError, match=r"cannot be reached .*certificate"):
            stow(peer_of(configure(destinations=to, tls=ours)), path)
        with pytest.raises(SendError):
            stow(peer_of(configure(destinations=to, tls=theirs)), path)
        assert stow(peer_of(configure(destinations=to, tls=ours | theirs)), path) == 0
    (held,) = (tmp_path / "orthanc").glob("??/??/*")
    assert dcmread(held).SOPInstanceUID == scan.SOPInstanceUID


@pytest.mark.parametrize(("status", "message"), [(200, "did not confirm"), (307, "check the url")])
def test_a_login_page_or_a_redirect_does_not_count_as_delivered(
    configure, status, message, tmp_path
):
    asked = []

    class Portal(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"<html>Please sign in</html>")

    with HTTPServer(("127.0.0.1", peers.free_port()), Portal) as portal:
        Thread(target=portal.handle_request, daemon=True).start()
        settings = configure(
            destinations=[{"name": "web", "url": f"http://127.0.0.1:{portal.server_port}"}]
        )
        with pytest.raises(SendError, match=message):
            stow(peer_of(settings), save(tiny_scan(), tmp_path / "scan.dcm"))
    assert len(asked) == 1
