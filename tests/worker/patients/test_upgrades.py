"""Trends across a new segmenter, late visits and retention, with a real PACS to recall from."""

from datetime import UTC, datetime

import pytest
from pydicom import uid

from tests.support import peers
from tests.support.builders import on_localizer, with_localizer
from tests.support.queries import audit
from tests.support.reception import reception
from tests.support.ward import PEOPLE, expire, gcipl, visit
from worker.backfill.recalling import Recaller
from worker.backfill.retrieving import Retriever
from worker.db.tables import Delivery, Recall, Remeasurement, Scan


@pytest.fixture
def service_settings(service_settings):
    listener = service_settings.listener.model_copy(update={"port": peers.free_port()})
    retention = service_settings.retention.model_copy(update={"keep_days": 30})
    return service_settings.model_copy(update={"listener": listener, "retention": retention})


@pytest.fixture
def pacs(ward, tmp_path):
    ours = {"octopacs": ["OCTOPACS", "127.0.0.1", ward.settings.listener.port]}
    orthanc = peers.Orthanc(tmp_path / "orthanc", DicomModalities=ours, OverwriteInstances=True)
    orthanc.port = ward.settings.destinations[0].port
    with orthanc:
        yield orthanc


def recall(ward):
    with reception(ward.settings, ward.database) as receiver:
        retriever = Retriever(ward.settings, receiver.admission, receiver.listener.storing)
        while Recaller(ward.database, retriever).work():
            pass


def send_and_wait(ward, scan):
    """Send a scan that has to wait for a recall, and carry that out."""
    ward.receive(scan)
    ward.worker.run(ward.number(scan))
    waiting = ward.rows(Scan)[-1]
    assert (waiting.state, waiting.attempts_left, ward.results(scan)) == ("queued", 3, [])
    recall(ward)
    assert ward.rows(Scan, id=waiting.id)[0].next_hint_at <= datetime.now(UTC)
    ward.work()


def test_a_trend_goes_on_across_an_upgrade_with_a_visit_from_the_pacs(ward, pacs, command):
    first = on_localizer(visit("anna", 2021))
    photo = with_localizer(first, **PEOPLE["anna"])
    ward.send(photo, first, visit("anna", 2022), visit("anna", 2023), visit("anna", 2023, "L"))
    ward.deliver()
    expire(ward, 1, 2)
    first.compress(uid.RLELossless, generate_instance_uid=False)  # as a PACS may transcode it
    first.InstitutionName = "Added by the PACS"
    pacs.upload(first)
    before, ward.segmenter = (len(ward.rows(Delivery)), audit(ward.database, "results")), 1
    send_and_wait(ward, last := visit("anna", 2024))
    expected = [gcipl("anna", year, 1) for year in range(2021, 2025)]
    assert [each["gcipl_um"] for each in ward.results(last)[0]["change"]["visits"]] == expected
    assert len(ward.rows(Delivery)) == before[0] + 4
    assert [e["thickness_um"] for e in audit(ward.database, "results")[:5]] == [
        e["thickness_um"] for e in before[1]
    ]
    ward.volumes.clear()
    ward.send(visit("anna", 2025))
    assert (len(ward.volumes), len(ward.rows(Remeasurement)), ward.alarms()) == (1, 3, set())
    assert "in order" in command("verify")


def test_a_visit_that_cannot_be_compared_is_listed_with_its_reason(ward):
    other_protocol = visit("anna", 2022)
    other_protocol.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing[1] = 0.06
    ward.send(visit("anna", 2020), visit("anna", 2021, DeviceSerialNumber="2"), other_protocol)
    ward.send(visit("anna", 2023, "L", labeled="R"))
    ward.mark_delivered()
    expire(ward, 1)
    ward.segmenter = 1
    send_and_wait(ward, last := visit("anna", 2024))  # no PACS is listening
    codes = [each["code"] for each in ward.results(last)[0]["not_compared"]]
    assert codes == ["other_segmenter", "other_device", "other_protocol", "not_measured"]
    assert [each.state for each in ward.rows(Recall)] == ["failed"]
    notes = audit(ward.database, "history", patient="A")[-1]
    assert notes["not_compared"] == ward.results(last)[0]["not_compared"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_other_pixels_under_the_same_uid_are_not_taken_for_the_visit(ward, pacs):
    ward.send(first := visit("anna", 2021))
    ward.deliver()
    expire(ward, 1)
    first.PixelData, ward.segmenter = visit("bert", 2021).PixelData, 1
    pacs.upload(first)
    send_and_wait(ward, last := visit("anna", 2022))
    assert (ward.trend(last), len(ward.rows(Scan))) == ([], 2)


def test_reprocess_and_corrections_reach_scans_that_retention_deleted(ward, pacs, command):
    stray = visit("bert", 2021, faint=True, **PEOPLE["anna"])
    ward.send(stray, anna := visit("anna", 2022), cleo := visit("cleo", 2022))
    ward.deliver()
    expire(ward, 1, 2, 3)
    assert "retention has deleted: 1" in command("reprocess", "--patient", "C")
    assert ward.correct("move", stray, to="B", name="Bach^Bert").recalled == [1, 2]
    assert (ward.trend(anna), len(ward.rejected())) == ([], 5)
    for _ in range(3):  # a recall that nothing waits for yields to queued scans
        recall(ward)
        ward.work()
    assert [each.PatientID for each in ward.pending("sr")] == ["C", "B", "A"]
    assert (ward.cautions(cleo), ward.alarms()) == (["replaces_earlier"], set())


def test_rejected_reports_that_cannot_be_replaced_raise_an_alarm(ward, pacs, monkeypatch):
    monkeypatch.setattr("worker.backfill.recalling.MAX_TRIES", 1)
    ward.send(stray := visit("bert", 2021, **PEOPLE["anna"]))
    ward.mark_delivered()  # although the PACS has nothing
    expire(ward, 1)
    ward.correct("move", stray, to="B", name="Bach^Bert")
    assert ward.alarms() == set()
    recall(ward)
    assert ward.alarms() == {"failed"}
