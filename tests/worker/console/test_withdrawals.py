"""What the console and the trail show of a withdrawal."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from tests.support.console import console
from tests.support.queries import audit
from tests.support.ward import visit
from tests.worker.db.test_database import fill
from worker.console.app import API
from worker.console.timeline import build_timeline
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Delivery, Event, Scan
from worker.trail.verifying import verify

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def client(ward):
    with console(ward.settings, ward.database) as web:
        yield web.api_client()


def reasons(database):
    return [each["reason"] for each in audit(database, "trail", action=["withdrawal"])]


def test_a_reason_outlasts_a_reprocess_stays_out_of_the_chain_and_is_erased(ward, client, command):
    ward.send(visit("anna", 2020))
    for reason in ("It is Mr Zzyzx", "Second <thoughts>"):
        command("withdraw", 1, "--reason", reason)
        command("reprocess", 1)
        ward.work()
    assert reasons(ward.database) == ["It is Mr Zzyzx", "Second <thoughts>"]
    assert not any("Zzyzx" in each.detail for each in ward.rows(Event))

    def shown():
        pages = [client.get(e).text for e in ("/scans/1", "/trail?scan=1", f"{API}/audit/trail")]
        return ["Zzyzx" in each for each in (*pages, command("audit", "trail"))]

    assert shown() == [True] * 4
    reads = audit(ward.database, "trail", scan=[1], action=["view", "export"])
    assert [each["detail"]["of"] for each in reads] == ["scan", "trail", "trail", "trail"]
    ward.mark_delivered()
    command("erase", "--record", 1, "--yes")
    assert (shown(), reasons(ward.database)) == ([False] * 4, ["Erased."] * 2)
    assert not verify(ward.database).faults


@only_sqlite
def test_the_page_lists_every_object_to_delete_and_none_as_cancelled_that_arrived(ward, client):
    ward.send(visit("anna", 2020), visit("anna", 2020, "L"), visit("anna", 2021))
    ward.mark_delivered()
    for kind, stored_at in (("seg", datetime.now(UTC)), ("sr", None)):
        own = Delivery.scan_id == 1, Delivery.kind == kind
        ward.change(Delivery, *own, state="pending", delivered_at=stored_at)
    done = client.post(f"{API}/scans/1/withdraw", json={"reason": "Wrong eye"}).json()
    ward.work()
    page = client.get("/scans/1").text
    listed = re.search(r'id="to-delete".*?</section>', page, re.DOTALL)[0]
    uids = [each["sop_instance_uid"] for each in done["taken_back"]]
    assert (re.findall(r"<bdi>([\d.]+)</bdi>", listed), len(uids)) == (uids, 10)
    assert re.findall(">(Stored|May be stored|Cancelled)<", page) == ["Stored", "May be stored"]


@only_sqlite
def test_a_form_that_is_sent_twice_withdraws_once(ward, client):
    ward.send(visit("anna", 2020))
    answers = [client.post("/scans/1/withdraw", data={"reason": each}) for each in "AB"]
    assert [each.status_code for each in answers] == [303, 303]
    assert reasons(ward.database) == ["A"]
    assert client.post("/scans/2/withdraw", data={"reason": "C"}).status_code == 404


def test_the_upgrade_keeps_each_reason_and_finds_what_a_withdrawal_rejected(service_settings):
    withdrawn, at = {"state": "withdrawn", "reason_code": "withdrawn"}, datetime.now(UTC)
    sent = {"scan_id": 3, "kind": "sr", "state": "delivered", "rejected": True}
    details = ["{}", '{"for_showing": 1}', "{}"]
    rows = {
        "patients": [{}],
        "scans": [
            withdrawn | {"reason": "The second"},
            withdrawn | {"reason": "Before the trail", "sha256": "b"},
            {"reason": "It failed", "sha256": "c"},
        ],
        "events": [{"action": "withdrawal", "detail": each, "at": at} for each in details],
        "subjects": [
            {"event_id": k, "first_scan": scan, "last_scan": scan}
            for k, scan in enumerate((1, 3, 1), 1)
        ],
        "deliveries": [
            sent | {"path": str(k), "queued_at": at + timedelta(days=k)} for k in (-1, 1)
        ],
    }
    fill(url := service_settings.database, "0009", rows)
    upgrade(url)
    database = connect(url)
    assert reasons(database) == [None, None, "The second"]
    with database.begin() as session:
        timeline = build_timeline(session, session.get_one(Scan, 2))
        assert session.scalars(select(Delivery.rejected_for).order_by("id")).all() == [1, None]
    assert timeline[-1].text == "Reason: Before the trail"
    database.kw["bind"].dispose()
