from types import SimpleNamespace

import pytest
from pydicom import dcmread
from sqlalchemy import select

from tests.support import peers
from tests.support.builders import receive, tiny_scan
from tests.support.queries import audit
from worker.db.tables import Delivery
from worker.delivery.outbox import OutgoingFile, enqueue_deliveries, retry_undelivered
from worker.delivery.sending import DeliverySender
from worker.settings.peers import DicomDestination


@pytest.fixture
def courier(service_settings, database):
    def courier(**changes):
        to = service_settings.destinations[0].model_copy(update=changes)
        return DeliverySender(to, service_settings, database)

    return courier


def deliveries(database):
    scans = audit(database, "scans")
    return [each for scan in scans for each in scan["delivery"]["objects"]]


def test_an_object_waits_for_a_pacs_that_is_down(service_settings, database, courier, tmp_path):
    scan = tiny_scan()
    receive(service_settings, database, scan)
    assert courier().send_next()
    (owed,) = deliveries(database)
    assert (owed["state"], owed["tries"]) == ("pending", 1)
    assert "cannot be reached" in owed["error"]
    with peers.storescp(tmp_path / "pacs", service_settings.destinations[0].port):
        peers.wait_for(courier().send_next, "the next try")
    (sent,) = deliveries(database)
    assert (sent["state"], sent["status"], sent["error"]) == ("delivered", "0x0000", None)
    assert dcmread(next((tmp_path / "pacs").iterdir())).PixelData == scan.PixelData
    assert not courier().send_next()


def test_patience_ends_in_a_visible_failure_that_can_be_retried(
    service_settings, database, courier
):
    receive(service_settings, database, tiny_scan())
    courier(retry_days=1e-12).send_next()
    assert deliveries(database)[0]["state"] == "failed"
    with database.begin() as session:
        assert retry_undelivered(session) == 1
    assert courier().send_next()


def test_a_refused_or_missing_object_holds_back_no_other(
    service_settings, database, courier, tmp_path
):
    for scan in (tiny_scan(SOPClassUID="1.2.3.4"), tiny_scan(), tiny_scan()):
        receive(service_settings, database, scan)
    (service_settings.data_dir / audit(database, "scans")[1]["source"]).unlink()
    with peers.storescp(tmp_path / "pacs", service_settings.destinations[0].port):
        for _ in range(3):
            courier().send_next()
    assert [each["state"] for each in deliveries(database)] == ["pending", "pending", "delivered"]


def test_the_source_is_not_owed_where_forwarding_is_off(service_settings, database):
    quiet = service_settings.destinations[0].model_copy(update={"forward_source": False})
    receive(service_settings.model_copy(update={"destinations": [quiet]}), database, tiny_scan())
    assert deliveries(database) == []


def test_each_destination_is_owed_the_objects_that_it_chose(service_settings, database):
    peer = {"ae_title": "PACS", "host": "127.0.0.1", "port": 104}
    to = [
        DicomDestination(name="usual", **peer),
        DicomDestination(name="old", objects=["SC", "pdf"], **peer),
    ]
    parcels = [OutgoingFile(kind, "1.2", kind) for kind in ("seg", "sr", "pdf", "sc", "comparison")]
    receive(service_settings, database, tiny_scan())
    with database.begin() as session:
        enqueue_deliveries(session, 1, None, parcels, to)
        owed = [
            session.scalars(
                select(Delivery.kind).filter_by(destination=each.name).order_by("id")
            ).all()
            for each in to
        ]
    assert owed == [["seg", "sr", "pdf", "comparison"], ["pdf", "sc"]]


def test_our_own_result_routed_back_is_kept_and_not_sent_round(service_settings, database):
    receive(service_settings, database, tiny_scan(Manufacturer="octopacs"))
    assert len(audit(database, "scans")) == 1
    assert deliveries(database) == []


def test_every_answer_is_recorded(service_settings, database, courier, tmp_path):
    receive(service_settings, database, tiny_scan())
    port = service_settings.destinations[0].port

    def try_now():
        with database.begin() as session:
            retry_undelivered(session)
        assert courier().send_next()

    try_now()
    with peers.storescp(tmp_path / "pacs", port, "--abort-after"):
        try_now()
    with peers.storescp(tmp_path / "pacs", port):
        (tmp_path / "pacs").rmdir()
        try_now()
        (tmp_path / "pacs").mkdir()
        try_now()
    answers = deliveries(database)[0]["answers"]
    assert [each["status"] for each in answers] == [None, None, "0xA700", "0x0000"]
    assert ["reached" in answers[0]["error"], "broke off" in answers[1]["error"]] == [True, True]


def test_a_pacs_that_is_down_is_tried_with_one_object_and_all_say_why(
    service_settings, database, courier, monkeypatch, caplog
):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr("worker.delivery.sending.time", clock)
    for _ in range(3):
        receive(service_settings, database, tiny_scan())
    same = courier()
    assert (same.send_next(), same.send_next()) == (True, False)
    assert [each["tries"] for each in deliveries(database)] == [1, 0, 0]
    assert all("cannot be reached" in each["error"] for each in deliveries(database))
    clock.monotonic = lambda: 60.0
    assert same.send_next()
    assert caplog.text.count("cannot be reached") == 1


def test_shadow_mode_gets_the_source_and_no_result_even_if_one_was_owed(
    service_settings, database, courier, tmp_path
):
    (pacs,) = service_settings.destinations
    receive(service_settings, database, scan := tiny_scan())
    with database.begin() as session:
        enqueue_deliveries(session, 1, None, [OutgoingFile("sr", "1.2", "a")], [pacs])
        enqueue_deliveries(
            session,
            1,
            None,
            [OutgoingFile("pdf", "1.3", "b")],
            [pacs.model_copy(update={"shadow": True})],
        )
    with peers.storescp(tmp_path / "pacs", pacs.port):
        while courier(shadow=True).send_next():
            pass
    assert [each["state"] for each in deliveries(database)] == ["delivered", "canceled"]
    (held,) = map(dcmread, (tmp_path / "pacs").iterdir())
    assert held.SOPInstanceUID == scan.SOPInstanceUID
