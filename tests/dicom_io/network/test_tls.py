"""DICOM TLS in both directions, against DCMTK."""

import socket
from dataclasses import replace

import pytest
from pydicom import dcmread

from ai.core.errors import UserError
from dicom_io.network.association import Peer
from dicom_io.network.errors import UnreachableError
from dicom_io.network.storage_scu import store
from tests.support import peers
from tests.support.builders import save, tiny_scan
from tests.support.certificates import Authority, for_dcmtk
from tests.support.receiver import Receiver


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("foreign"))


@pytest.fixture
def path(tmp_path):
    return save(tiny_scan(PixelData=bytes(range(256)) * 4096), tmp_path / "scan.dcm")


def test_only_a_sender_with_a_trusted_certificate_is_accepted(authority, foreign, path, tmp_path):
    receiver, trusting = Receiver(tmp_path), ["+cf", authority.path]
    turned_away = [
        [],
        ["+tla", *trusting],
        [*for_dcmtk(foreign.issue("intruder")), *trusting],
        for_dcmtk(authority.issue("expired", days=-1)),
    ]
    with receiver.listening(authority.issue("octopacs").as_server()):
        for options in turned_away:
            assert peers.storescu(receiver.peer.port, path, options=options).returncode
        peers.wait_for(lambda: len(receiver.refusals) == len(turned_away), "the refusals", 30)
        with socket.create_connection(("127.0.0.1", receiver.peer.port)):  # and stays silent
            options = for_dcmtk(authority.issue("device"))
            assert peers.storescu(receiver.peer.port, path, options=options).returncode == 0
            assert "expired" in receiver.refusals[-1][1]  # the idle one has not timed out
    ((kept, caller),) = receiver.kept
    assert (kept.PixelData, caller.tls) == (dcmread(path).PixelData, True)


def test_sending_requires_mutual_trust_and_a_matching_host_name(authority, foreign, path, tmp_path):
    port, own = peers.free_port(), authority.issue("locked", password="hunter2")
    pacs = Peer("PACS", "127.0.0.1", port, own.as_client(), "pacs.example")
    faults = {
        "not trusted .IP address mismatch": replace(pacs, tls_name=None),
        "not trusted": replace(pacs, tls=replace(own, trusted=foreign.path).as_client()),
        "trusts": replace(pacs, tls=replace(foreign.issue("us"), trusted=own.trusted).as_client()),
    }
    with peers.storescp(
        tmp_path / "pacs", port, *for_dcmtk(authority.issue("pacs", host="pacs.example"))
    ):
        for message, peer in faults.items():
            with pytest.raises(UnreachableError, match=message):
                store(peer, "OCTOPACS", path)
        assert list((tmp_path / "pacs").iterdir()) == []
        assert store(pacs, "OCTOPACS", path) == 0
    assert dcmread(next((tmp_path / "pacs").iterdir())).PixelData == dcmread(path).PixelData


def test_an_unusable_key_gives_a_clear_error(authority, foreign):
    own = authority.issue("locked", password="hunter2")
    for wrong in (replace(own, key_password=""), replace(own, key=foreign.issue("other").key)):
        with pytest.raises(UserError, match="cannot be loaded"):
            wrong.as_server()
