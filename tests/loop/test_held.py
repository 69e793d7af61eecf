"""A held result stays out of Orthanc until it is signed, although the service is killed."""

import os
import signal
from pathlib import Path

from pydicom import dcmread

from tests.support import peers
from tests.support.builders import photograph, save
from tests.support.command import Service
from tests.support.console import console
from worker.db.engine import connect
from worker.settings.loading import load_settings


def kill_all(pid):
    """Send SIGKILL to a process and all its descendants, as a power cut would end them."""
    os.kill(pid, signal.SIGSTOP)
    children = [e.read_text() for e in Path(f"/proc/{pid}/task").glob("*/children")]
    for child in " ".join(children).split():
        kill_all(int(child))
    os.kill(pid, signal.SIGKILL)


def test_a_held_result_reaches_the_pacs_only_once_it_is_signed(orthanc, exam, tmp_path):
    routes = 'routes = [{name = "trial", review = "required"}]'
    service = Service(tmp_path, orthanc.port, routes, worker="lease_s = 3", objects=["seg", "sr"])
    with service.running() as process:
        assert peers.storescu(service.port, save(exam(), tmp_path / "eye.dcm")).returncode == 0
        peers.wait_for(
            lambda: service.logged("1 analyzed") and service.logged("stored"), "a result"
        )
        kill_all(process.pid)
    settings = load_settings(service.config)
    database = connect(settings.database)
    with service.running(), console(settings, database) as web, web.api_client() as client:
        # Once a later object is through, the restarted service has had its chance to send more.
        assert peers.storescu(service.port, save(photograph(), tmp_path / "op.dcm")).returncode == 0
        peers.wait_for(lambda: service.logged("Scan 2: source stored"), "the photograph")
        assert len(orthanc.ask("/instances")) == 2
        signed = client.post("/api/v1/scans/1/review/sign", json={"result": 1, "revision": 0})
        assert signed.status_code == 200
        peers.wait_for(lambda: service.logged("sr stored"), "the signed report")
    held = {e.Modality: e for e in map(dcmread, orthanc.download_all(tmp_path / "held"))}
    assert (sorted(held), len(orthanc.ask("/instances"))) == (["OP", "OPT", "SEG", "SR"], 4)
    assert held["SR"].VerifyingObserverSequence[0].VerifyingObserverName == "alice"
    assert peers.validator_errors(held["SR"].filename) == []
    database.kw["bind"].dispose()
