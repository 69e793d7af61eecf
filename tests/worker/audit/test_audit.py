"""The audit queries, with their filters and output formats, and `audit rerun`."""

import csv
import json
import subprocess
from dataclasses import replace
from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai.core.codes import Caution, CautionCode
from ai.core.errors import UserError
from ai.core.findings import Findings, Quality
from ai.segmentation.signal import NO_NOISE_DB
from benchmarks.archive import fill
from tests.support import peers
from tests.support.builders import photograph, receive, save, tiny_scan
from tests.support.command import OCTOPACS
from tests.support.console import console
from tests.support.findings import measured
from tests.support.queries import audit
from tests.support.reception import reception
from worker.admin.result_comparison import compare
from worker.audit import scans
from worker.audit.filters import Filters
from worker.audit.formats import Format, render
from worker.audit.scans import RefusalRow
from worker.db.tables import Result, Scan

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_paging_skips_no_filtered_row_and_a_paused_reader_blocks_no_writer(
    service_settings, database, monkeypatch
):
    monkeypatch.setattr("worker.db.paging.PAGE_SIZE", 2)
    for patient in "ABAAA":
        receive(service_settings, database, tiny_scan(PatientID=patient))
    found = scans.scans(database, Filters(patient="A"))
    first = next(found)
    receive(service_settings, database, tiny_scan(PatientID="A"))
    assert [each.scan for each in (first, *found)] == [1, 3, 4, 5, 6]


def test_a_stalled_export_does_not_block_c_store(configure, database, command, tmp_path):
    settings = configure(listener={"port": peers.free_port(), "min_free_mb": 0})
    fill(settings.database, 1600)  # whose JSON is more than a pipe or two sockets can hold
    export = [OCTOPACS, "audit", "results", "--format", "json"]
    with (
        console(settings, database) as web,
        web.api_client().stream("GET", "/api/v1/audit/results") as download,
        subprocess.Popen(export, stdout=subprocess.PIPE) as piped,
        reception(settings, database),
    ):
        first = piped.stdout.read(1)
        stored = peers.storescu(settings.listener.port, save(tiny_scan(), tmp_path / "new.dcm"))
        assert stored.returncode == 0
        assert len(audit(database, "trail", scan=[1600], action=["export"])) == 0
        for whole in (first + piped.stdout.read(), download.read()):
            assert [each["scan"] for each in json.loads(whole)] == list(range(1, 1601))
    assert len(audit(database, "trail", scan=[1600], action=["export"])) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_senders_values_are_escaped_in_each_output_format(service_settings, database, command):
    patient = "=1+1[red]\x07"
    receive(service_settings, database, tiny_scan(PatientID=patient))

    def printed(form):
        return command("audit", "scans", "--patient", patient, "--format", form)

    assert json.loads(printed("json"))[0]["patient"]["id"] == patient
    (row,) = csv.DictReader(printed("csv").splitlines())
    assert row["patient_id"] == "'=1+1[red]\ufffd"
    assert " =1+1[red]\ufffd " in printed("table")


@given(st.text('=+-@;,"\t\r\n a1', max_size=8))
def test_no_csv_cell_starts_a_formula_with_either_separator(words):
    moment = "2026-01-05T00:00:00Z"
    row = RefusalRow(
        first_at=moment,
        last_at=moment,
        count=1,
        ae_title=words,
        address="",
        status=None,
        reason=words,
    )
    _, line = render(RefusalRow, [row], Format.CSV)
    for separator in ",;":
        (cells,) = csv.reader([line], delimiter=separator)
        assert not [each for each in cells if each.strip().startswith(tuple("=+-@"))]


def test_no_rows_render_as_an_empty_json_list():
    assert json.loads("".join(render(RefusalRow, [], Format.JSON))) == []


def test_each_filter_selects_the_expected_scans(small_site, exam, command):
    site = small_site
    site.set_findings(gcipl=70.0, irf=9.0)
    site.send(first := exam("R", PatientID="A", IssuerOfPatientID="X", AccessionNumber="1"))
    site.set_findings(gcipl=80.0)
    site.send(exam("L", PatientID="A", StudyDate="20250607"), photograph())
    site.change(Scan, Scan.id == 3, sender_ae_title="OTHER", study_day=None)
    today, model = site.rows(Scan)[0].received_at.date(), site.rows(Result)[0].classifier_sha256
    for options, expected in {
        ("--patient", " A "): [1, 2],
        ("--patient", "A", "--issuer", ""): [2],
        ("--study", first.StudyInstanceUID): [1],
        ("--scan", 3, "--scan", 1): [1, 3],
        ("--sender", "OTHER"): [3],
        ("--since", today, "--until", f"{today:%Y%m%d}"): [1, 2, 3],
        ("--until", "2020-1-1"): [],
        ("--since", "9999-12-31", "--until", "9999-12-31"): [],
        ("--studied-until", "2025.06.07"): [2],
        ("--studied-since", "2025/06/08"): [1],
        ("--state", "skipped"): [3],
        ("--outcome", "WET"): [1],
        ("--outcome", "poor_quality"): [],
        ("--eye", "l"): [2],
        ("--model", model[:8].upper()): [1, 2],
        ("--model", "abcdef"): [],
        ("--where", "Thickness_um.GCIPL.annulus >= 80"): [2],
        ("--where", "gcipl_um≤80", "--where", "irf_nl>8.5"): [1],
        ("--where", "thickness_um.total.outer_nasal<1000"): [],  # it is withheld
    }.items():
        found = json.loads(command("audit", "scans", *options, "--format", "json"))
        assert [each["scan"] for each in found] == expected, options
    site.send(exam("R", PatientID="A", StudyDate="20250607"))
    pairs = (audit(site.database, "comparisons", **e) for e in ({"eye": "L"}, {"outcome": "wet"}))
    assert list(map(len, pairs)) == [1, 0]


@only_sqlite
def test_an_invalid_filter_gives_a_clear_error(command):
    for options, words in {
        ("--since", "01/02/2026"): "--since: write the day as YYYY-MM-DD",
        ("--since", "2026-02-30"): "--since: day is out of range",
        ("--where", "gcipl<70"): "the nearest is gcipl_um",
        ("--where", "gcipl_um<70,5"): "with a point",
        ("--model", "%"): "six or more digits",
        ("--scan", 1 << 63): "--scan: input should be less",
    }.items():
        with pytest.raises(UserError, match=words):
            command("audit", "results", *options)
    with pytest.raises(UserError, match="An issuer needs its patient"):
        command("audit", "trail", "--issuer", "X")
    command("audit", "scans")
    assert command("audit", "head").startswith("0:")  # so a backup can still be restored into it


def test_drift_is_flagged_only_beyond_chance(small_site, monkeypatch):
    site = small_site
    monkeypatch.setattr("worker.db.paging._SPAN", 100)
    fill(site.settings.database, 240)
    assert audit(site.database, "ledger")[0]["delivered"] == 240
    site.change(Scan, sender_ae_title="A", study_day=date(2026, 1, 5))
    site.change(Scan, Scan.id > 80, study_day=date(2026, 2, 5))
    site.change(Scan, Scan.id > 160, study_day=date(2026, 3, 5))
    poor = [1, 2, 81, 82, 83, 84, *range(161, 181)]
    site.change(Result, Result.id.in_(poor), quality_passed=False)
    assert [(e["rejected_percent"], e["drift"]) for e in audit(site.database, "drift")] == [
        (2.5, ""),
        (5, ""),
        (25, "rejected is above 3.8%"),
    ]
    assert audit(site.database, "drift", studied_since="2026-03-01")[0]["drift"]
    site.change(Scan, Scan.id > 160, sender_ae_title="B")
    assert [e["drift"] for e in audit(site.database, "drift")] == [""] * 3
    assert audit(site.database, "drift", by="device")[1]["drift"] == "rejected is above 3.8%"


@only_sqlite
def test_new_fluid_is_flagged_by_scan_date_and_per_person(small_site, exam):
    site = small_site
    for day, irf, born in [(3, 9.0, 1980), (2, 9.0, 1980), (1, 0.0, 1980), (4, 9.0, 1990)]:
        site.set_findings(irf=irf)
        site.send(exam(StudyDate=f"2026010{day}", PatientBirthDate=f"{born}0101"))
    flagged = [(each["flag"], each["scan"]) for each in audit(site.database, "flags")]
    assert flagged == [("new_fluid", 2), ("first_fluid", 4)]
    assert {each["included"] for each in audit(site.database, "research")} == {False}


@only_sqlite
def test_withdraw_clears_a_trend_and_the_research_export_lists_each_exclusion(
    small_site, exam, command
):
    site = small_site
    for year, gcipl in ((2024, 90.0), (2025, 74.0)):
        site.set_findings(gcipl=gcipl)
        site.send(exam(StudyDate=f"{year}0101"))
    assert [each["flag"] for each in audit(site.database, "flags")] == ["thinning"]
    site.change(Scan, Scan.id == 2, deleted_at=datetime.now(UTC))
    command("withdraw", 1, "--reason", "Wrong patient")
    assert (audit(site.database, "flags"), audit(site.database, "results")[0]["change"]) == (
        [],
        None,
    )
    for year in (2026, 2027):
        site.receive(exam(StudyDate=f"{year}0101"))
    site.change(Scan, Scan.id == 3, state="failed", reason="3 attempts failed.")
    assert [(e["day"], e["exclusion"]) for e in audit(site.database, "research")] == [
        (None, "It was withdrawn."),
        (0, None),
        (365, "The scan could not be read or analysed."),
    ]


def test_the_signal_is_none_when_no_noise_can_be_measured(small_analysis):
    retina = small_analysis.retina
    capped = np.full_like(retina.segmentation.signal_db, NO_NOISE_DB)
    assert 5 < retina.signal_db() < 50
    assert (
        replace(retina, segmentation=replace(retina.segmentation, signal_db=capped)).signal_db()
        is None
    )


def test_a_rerun_agrees_only_within_the_stated_limits():
    def verdict(**again):
        return compare(measured(irf=4.5).model_dump(mode="json"), measured(**{"irf": 4.5} | again))[
            0
        ]

    assert [verdict(), verdict(gcipl=80.5), verdict(irf=3.5)] == ["identical", "agrees", "agrees"]
    assert {verdict(gcipl=80.6), verdict(gcipl=None), verdict(irf=5.0), verdict(eye="L")} == {
        "differs"
    }


def test_a_rerun_compares_all_that_was_stored_and_nothing_else(small_analysis):
    fresh = small_analysis.findings
    stored = fresh.model_dump(mode="json")
    first_release = {k: v for k, v in stored.items() if k not in ("volume_mm3", "fluid_zones_nl")}
    replaced = fresh.with_cautions([Caution(CautionCode.REPLACES_EARLIER, "It replaces.")])
    without_makes = fresh.with_cautions(
        [Caution(CautionCode.DEVICE_NOT_VALIDATED, "Its card names none.")]
    )
    assert compare(first_release, without_makes) == ("identical", [])
    assert compare(replaced.model_dump(mode="json"), fresh) == ("identical", [])
    assert (
        compare(stored, fresh.with_cautions([Caution(CautionCode.MAY_BE_WET, "Wet?")]))[0]
        == "differs"
    )
    assert compare(stored | {"volume_mm3": None}, fresh)[0] == "differs"
    assert compare(stored | {"notice": "Other words."}, fresh)[0] == "agrees"
    blink, tilt = (
        Findings(outcome="analyzed", quality=Quality(problems=["Bad."], codes=[code]))
        for code in ("blink", "tilt")
    )
    assert compare(blink.model_dump(mode="json"), tilt)[0] == "differs"


@only_sqlite
def test_rerun_reproduces_a_result_or_says_why_it_cannot(small_site, small_analysis, exam, command):
    site = small_site
    site.set_findings(instead=small_analysis.findings)
    site.send(exam())
    assert "identical" in command("audit", "rerun", "--scan", 1)
    site.change(Result, segmenter_sha256="f" * 64)
    assert "was not found" in command("audit", "rerun", "--scan", 1, exits=1)
    site.change(Result, segmenter_sha256=site.models.segmenter_sha256)
    (site.settings.data_dir / site.rows(Scan)[0].path).write_bytes(b"damaged")
    assert "is damaged" in command("audit", "rerun", "--scan", 1, exits=1)
    for options, words in {(): "Name the results", ("--scan", 9): "No result matches"}.items():
        with pytest.raises(UserError, match=words):
            command("audit", "rerun", *options)
