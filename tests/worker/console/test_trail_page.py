"""The trail's page, and a scan's Access panel."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.archive import fill
from tests.support.console import console
from tests.support.queries import audit
from tests.support.ward import visit
from worker.console.app import API
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import record_event


def test_the_trail_page_filters_and_pages_newest_first(database, service_settings, monkeypatch):
    monkeypatch.setattr("worker.audit.privacy._EVENTS_PER_READ", 30)
    fill(service_settings.database, 20)  # seven events for each scan
    with console(service_settings, database) as web:
        client = web.api_client()

        def events(query):
            page = client.get(f"/trail?{query}").raise_for_status().text
            older = re.search(r'id="older".*?before=(\d+)', page)
            return list(map(int, re.findall(r'id="event-(\d+)"', page))), older and int(older[1])

        assert events("before=141&scan=&user=+&since=") == (list(range(140, 90, -1)), 91)
        assert events("before=51") == (list(range(50, 0, -1)), None)
        assert events("action=receipt&user=OCTOPACS") == (list(range(134, 0, -7)), None)
        assert events("scan=2&before=14")[0] == list(range(13, 7, -1))
        assert events("record=1&action=result")[0] == [80, 73, 10, 3]
        assert events("until=2000-01-01")[0] == events("scan=99")[0] == []
        for query in ("patient=P1", "since=yesterday", "action=x", "scan=0"):
            assert client.get(f"/trail?{query}").status_code == 422


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_access_panel_is_not_flooded_by_pictures_or_refreshes(ward):
    ward.send(visit("anna", 2020))
    with console(ward.settings, ward.database) as web, ThreadPoolExecutor(6) as pool:
        client = web.api_client("bob")
        list(pool.map(client.get, [f"{API}/scans/1/frames/{k}.png" for k in range(1, 7)]))
        assert len(audit(ward.database, "trail", action=["view"])) == 1
        with ward.database.begin() as session:
            for what in ("scan", "pictures") * 30:
                record_event(session, Action.VIEW, [1], by=Actor("eve", Via.TOKEN), of=what)
        access = client.get(f"{API}/scans/1").json()["access"]
    assert [(e["user"], e["detail"]["of"]) for e in access] == [
        ("eve", "scan"),
        ("bob", "pictures"),
    ]
