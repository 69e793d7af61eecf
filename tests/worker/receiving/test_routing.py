"""Routes: how they match, and the destinations, analyses and priority that they choose."""

from datetime import timedelta

import pytest

from tests.support.builders import receive, tiny_scan
from tests.support.site import Site
from worker.core.enums import DeliveryState
from worker.db.tables import Delivery, Scan
from worker.delivery import attempts
from worker.jobs.dispatcher import dispatch
from worker.receiving.routing import route_for
from worker.settings.routes import Route

PLACES = [{"name": name, "ae_title": "PACS", "host": "127.0.0.1", "port": 104} for name in "ab"]


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        ({}, True),
        ({"senders": "DEVICE", "match": {"study description": "ms *"}}, True),
        ({"senders": ["OTHER"], "match": {"StudyDescription": "MS *"}}, False),
        ({"match": {"StudyDescription": "MS"}}, False),
        ({"match": {"StudyDescription": "MS [1]?"}}, True),
        ({"match": {"StudyDescription": "MS [01]*"}}, False),
        ({"match": {"StudyDescription": "*", "Modality": ["OP", "CT"]}}, False),
        ({"match": {"ImageType": "primary", "SeriesNumber": 0}}, True),
        ({"match": {"StationName": ""}}, True),
        ({"match": {"StationName": "?*"}}, False),
    ],
    ids=str,
)
def test_a_route_matches_when_all_of_its_conditions_hold(rule, matches):
    header = tiny_scan(
        StudyDescription="MS [1]a", ImageType=["ORIGINAL", "PRIMARY"], SeriesNumber=0
    )
    assert bool(route_for([Route(name="r", **rule)], "DEVICE", header)) == matches


def test_the_first_route_chooses_destinations_and_analyses(
    configure, database, small_analysis, stub_pages, exam
):
    routes = [
        {"name": "trial", "match": {"StudyID": "T*"}, "destinations": "b", "analyses": []},
        {
            "name": "ms",
            "match": {"StudyID": "?*"},
            "destinations": "a",
            "analyses": ["Retina", "MS"],
        },
    ]
    site = Site(configure(destinations=PLACES, routes=routes), database, small_analysis)
    site.send(*(exam(StudyID=name, PatientID=name) for name in ("T1", "M1", "")))
    assert [(each.route, each.state, each.report_ms) for each in site.rows(Scan)] == [
        ("trial", "skipped", False),
        ("ms", "analyzed", True),
        (None, "analyzed", False),
    ]
    pending = ["".join(e.destination for e in site.rows(Delivery, scan_id=k)) for k in (1, 2, 3)]
    assert (pending, len(site.volumes)) == (["b", "aaaa", "abaaabbb"], 2)


def test_an_urgent_scan_overtakes_those_that_are_in_the_broker_already(configure, database):
    settings = configure(
        routes=[{"name": e, "senders": e, "priority": e} for e in ("low", "urgent")]
    )
    site, broker, order = Site(settings, database, None), [], []
    for calling in ("low", "DEVICE", "DEVICE", "urgent"):
        receive(settings, database, tiny_scan(SOPClassUID="1.2.3"), calling)
        dispatch(database, broker.append, timedelta(hours=1))
    while broker:
        site.worker.run(broker.pop(0))
        order += [each.id for each in site.rows(Scan, state="skipped") if each.id not in order]
        dispatch(database, broker.append, timedelta(hours=1))
    assert order == [4, 2, 3, 1]
    with database.begin() as session:
        due = attempts.select_due(session, settings.destinations[0], DeliveryState.PENDING, 9)
        assert [each.scan_id for each in session.scalars(due)] == order
