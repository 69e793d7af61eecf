"""`octopacs serve` with TLS, secrets in files, a frozen PACS, and a scan that hangs its worker."""

import os
import socket

from pydicom import dcmread
from sqlalchemy import update

from tests.support import peers
from tests.support.builders import photograph, receive, save
from tests.support.certificates import for_dcmtk
from tests.support.command import Service, octopacs
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Scan
from worker.settings.loading import load_settings


def test_a_hung_scan_and_an_unresponsive_pacs_block_no_other_work(authority, tmp_path):
    own, redis = authority.issue("octopacs"), peers.Redis("--requirepass", "hunter2")
    service, pacs_port, frozen_port = Service(tmp_path, 1), peers.free_port(), peers.free_port()
    (tmp_path / "secret").write_text("hunter2\n")
    peer = 'ae_title = "PACS", host = "127.0.0.1", tls = true'
    service.config.write_text(f"""data_dir = "data"
broker_url = "{redis.url}"
broker_password_file = "secret"
listener = {{tls_port = {service.port}, min_free_mb = 0}}
tls = {{certificate = "{own.certificate}", key = "{own.key}", trusted = "{own.trusted}"}}
senders = [{{ae_title = "DEVICE", host = "127.0.0.1", tls = true}}]
destinations = [
    {{name = "frozen", port = {frozen_port}, {peer}}},
    {{name = "pacs", port = {pacs_port}, {peer}}},
]
worker = {{time_limit_s = 6}}
""")
    settings = load_settings(service.config)
    settings.data_dir.mkdir()
    upgrade(settings.database)
    database = connect(settings.database)
    receive(settings.model_copy(update={"senders": [], "destinations": []}), database, photograph())
    with database.begin() as session:
        path = session.scalar(update(Scan).values(attempts_left=1).returning(Scan.path))
    (service.data / path).unlink()
    os.mkfifo(service.data / path)  # whoever opens it waits for ever

    photo, device = photograph(), for_dcmtk(authority.issue("device"))
    file = save(photo, tmp_path / "photo.dcm")
    with (
        redis,
        peers.storescp(tmp_path / "pacs", pacs_port, *for_dcmtk(authority.issue("pacs"))),
        service.running() as process,
        socket.create_server(("127.0.0.1", frozen_port)),
    ):
        assert peers.storescu(service.port, file, calling="STRANGER", options=device).returncode
        assert peers.storescu(service.port, file, options=device).returncode == 0
        peers.wait_for(lambda: service.logged("source stored in pacs"), "the delivery")
        assert not service.logged(f"port {frozen_port}")  # that send has not timed out yet
        peers.wait_for(
            lambda: service.logged("Scan 2 skipped"), "the scan behind the one that hangs"
        )
        status = octopacs("status", "--config", service.config)
    assert process.returncode == 0
    assert service.audit("scans")[0]["reason"].endswith("ran past its time limit of 6 s.")
    assert "2 received, 0 delivered, 1 failed, 0 skipped, 1 pending" in status.stdout
    assert "1 listener, 1 dispatcher, 1 worker, 1 delivery" in status.stdout
    assert [each["ae_title"] for each in service.audit("refusals")] == ["STRANGER"]
    assert dcmread(next((tmp_path / "pacs").iterdir())).PixelData == photo.PixelData
    assert not service.logged("hunter2")
