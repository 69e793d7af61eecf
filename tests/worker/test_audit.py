import csv
import json

import pytest

from tests.support.builders import receive, tiny_scan
from worker.audit import formats, queries
from worker.audit.formats import Format


def test_pages_join_up_filters_apply_and_a_paused_reader_blocks_nobody(
    service_settings, database, monkeypatch
):
    monkeypatch.setattr(queries, "_PAGE", 2)
    for patient in "ABAAA":
        receive(service_settings, database, tiny_scan(PatientID=patient))
    found = queries.scans(database, queries.Filters(patient="A"))
    first = next(found)
    receive(service_settings, database, tiny_scan(PatientID="A"))
    assert [each["scan"] for each in (first, *found)] == [1, 3, 4, 5, 6]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_senders_text_stays_text(service_settings, database, capsys):
    patient = "=1+1[red]\x07"
    receive(service_settings, database, tiny_scan(PatientID=patient))

    def printed(form):
        formats.write(queries.scans(database, queries.Filters()), formats.SCAN_COLUMNS, form)
        return capsys.readouterr().out

    assert json.loads(printed(Format.JSON))[0]["patient"]["id"] == patient
    (row,) = csv.DictReader(printed(Format.CSV).splitlines())
    assert row["patient_id"] == "'=1+1[red]\ufffd"
    assert " =1+1[red]\ufffd " in printed(Format.TABLE)


def test_no_records_are_an_empty_list(capsys):
    formats.write([], formats.SCAN_COLUMNS, Format.JSON)
    assert json.loads(capsys.readouterr().out) == []
