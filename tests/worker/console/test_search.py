"""The worklist's search, and its list of scans that need attention."""

from types import SimpleNamespace

import pytest
from sqlalchemy import event

from benchmarks.archive import fill
from tests.support.ward import visit
from tests.worker.db.test_database import fill as fill_revision
from worker.console.worklist import WorklistQuery, load_worklist
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Scan

YAMADA = "Yamada^Tarou=山田^太郎=やまだ^たろう"
only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def found(database, search="", **query):
    user = SimpleNamespace(database=database, record_view=lambda *_: None)
    return [e.scan for e in load_worklist(user, WorklistQuery(search=search, **query)).lines]


def test_a_name_is_found_in_each_script_and_an_id_in_any_case_until_erased(ward, command):
    ward.send(visit("anna", 2020, PatientName=YAMADA, PatientID="Ab-ü1", AccessionNumber="xY7"))
    ward.send(visit("bert", 2020, PatientName="Łøđı^B", PatientID="ABÜ1"))
    wanted = ["yamada t", "山田", "山田\u3000太郎", "やまだ", "aB-Ü1", "Xy7"]
    assert [found(ward.database, each) for each in wanted] == [[1]] * len(wanted)
    assert [found(ward.database, each) for each in ("太郎", "ab", "lodi")] == [[], [], [2]]
    ward.mark_delivered()
    command("erase", "--record", 1, "--yes")
    assert [found(ward.database, each) for each in wanted] == [[]] * len(wanted)


def test_scans_from_before_the_search_keys_are_found(service_settings):
    scan = {"patient_name": YAMADA, "patient_id": "Ab1", "accession_number": "xY7"}
    fill_revision(service_settings.database, "0007", {"scans": [scan]})
    upgrade(service_settings.database)
    database = connect(service_settings.database)
    assert [found(database, each) for each in ("山田", "やまだ", "aB1", "Xy7")] == [[1]] * 4
    database.kw["bind"].dispose()


@only_sqlite
def test_a_scan_of_poor_quality_needs_attention_until_it_is_withdrawn(ward, command):
    ward.send(visit("anna", 2020), visit("bert", 2020))
    ward.mark_delivered()
    ward.change(Scan, Scan.id == 2, reason_code="poor_quality")
    assert found(ward.database, show="needs_attention") == [2]
    command("withdraw", 2, "--reason", "Blink")
    assert found(ward.database, show="needs_attention") == []


@only_sqlite
def test_a_search_reads_no_table_whole(database, service_settings):
    fill(service_settings.database, 2000)
    steps = []
    event.listen(
        database.kw["bind"],
        "checkout",
        lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 100),
    )
    assert found(database, "山田") == found(database, show="needs_attention") == []
    assert len(steps) < 20  # a walk through the scans takes 60 or more
