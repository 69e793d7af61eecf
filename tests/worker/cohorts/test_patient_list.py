"""A cohort from a list of patient IDs: who is found, which scans are used, and what is missing."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ai.core.checkpoints import Checkpoints
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_SEGMENTER
from tests.support.queries import audit
from tests.support.rings import ring_scan
from tests.support.signing import sign
from tests.support.ward import PEOPLE, expire, gcipl, rot, visit
from worker.cli.cohorts import find_entries
from worker.cli.main import app
from worker.cohorts.entries import Purpose
from worker.cohorts.measuring import CohortMeasurer, UnusableScanError
from worker.cohorts.patient_list import StoredResults, read_list
from worker.db.tables import BackfillStep, Recall, Scan
from worker.patients.stored_history import load_history

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
TABLE = Path("cohort.csv")


def gather(site, *rows, header="patient_id;label", purpose=Purpose.CLASSIFIER, segmenter="model0"):
    TABLE.write_text("\n".join([header, *rows]))
    results = StoredResults(site.database, site.settings.data_dir, purpose, segmenter)
    return results.gather(read_list(TABLE, purpose))


def names(cohort):
    return sorted(each.name for each in cohort.entries)


def reasons(cohort):
    return {patient.patient_id: reason for patient, reason in cohort.missing}


def test_each_eye_gives_its_signed_scan_or_else_its_latest_and_the_trail_says_so(ward):
    ward.send(*(visit("anna", year) for year in (2020, 2021)), visit("anna", 2021, "L"))
    ward.send(*(visit("bert", year) for year in (2022, 2021, 2020, 2023, 2024)))
    sign(ward, 1)
    sign(ward, 7, reject=True, reason="Blurred")
    ward.change(Scan, Scan.id == 8, state="withdrawn")
    cohort = gather(ward, "A;ms;", "B;healthy;70", "A;MS;", header="Patient ID;Label;Age")
    assert [(e.name, e.person, e.has_ms, e.age, e.stored.age) for e in cohort.entries] == [
        ("scan 1", "record 1", True, None, 40.0),
        ("scan 3", "record 1", True, None, 41.0),
        ("scan 4", "record 2", False, 70, 72.0),
    ]
    (event,) = audit(ward.database, "trail", action=["export"])
    assert (event["scans"], event["detail"]) == ([[1, 1], [3, 4]], {"of": "classifier"})

    ward.work = lambda: None  # the rejection is signed, and its job has not run
    sign(ward, 4, reject=True, reason="Blurred")
    assert names(gather(ward, "B;hc")) == ["scan 5"]
    with pytest.raises(UserError, match="Line 2 and line 3 are one patient, with different labels"):
        gather(ward, "A;ms", "a;healthy", purpose=Purpose.REFERENCE)


def test_ids_are_found_as_spreadsheets_write_them_and_never_guessed(ward):
    ids = ["001234", "77", "0077", "123456789012", "Ab-1"]
    ward.send(*(visit("anna", 2020, PatientID=each) for each in ids))
    ward.send(*(visit("bert", 2020, PatientID="X", IssuerOfPatientID=e) for e in ("East", "West")))
    ward.send(visit("anna", 2020, PatientID="S"), visit("cleo", 2020, PatientID="S"))
    found = {
        1: ["001234", "1234", "1234.0", "1,234", "1\xa0234", '="001234"', "'001234"],
        2: ["'77", "77;;2"],
        3: ["0077"],
        4: ["1.23456789012E+11"],
        5: ["AB-1"],
        7: ["X;west"],
    }
    header = "label;patient_id;issuer;record"
    for scan, cells in found.items():
        for cell in cells:
            assert names(gather(ward, f"ms;{cell}", header=header)) == [f"scan {scan}"], cell
    missing = {
        "77": "record 2 (ID 77) or 3 (ID 0077)",
        "X": "record 6 (ID X) or 7",
        "S": "record 8 (ID S) or 9",
        "1.23457E+11": "rounded",
        "01234": "No scan has come",
        "55": "No scan has come",
    }
    cohort = gather(ward, *(f"{each};ms" for each in missing))
    assert not cohort.entries
    assert all(words in reasons(cohort)[each] for each, words in missing.items())
    assert cohort.to_fetch == ["01234", "55", "0055", "000055"]
    cohort = gather(ward, "ms;S;;8", "ms;X;North", header=header)
    assert ("in doubt" in reasons(cohort)["S"], "issuer" in reasons(cohort)["X"]) == (True, True)


@only_sqlite
def test_the_printed_commands_fetch_whoever_is_missing(ward, command, tmp_path, capsys):
    ward.send(visit("anna", 2020), visit("bert", 2020, labeled="L"), visit("cleo", 2020))
    ward.mark_delivered()
    expire(ward, 3)
    ward.send(visit("anna", 2020, labeled="L", faint=True))
    TABLE.write_text("patient_id,label\nA,ms\nB,ms\nC,healthy\nD 1,healthy\nE*,healthy")
    config = (tmp_path / "octopacs.toml").rename("our settings.toml")
    entries = find_entries(TABLE, Purpose.CLASSIFIER, Path("new model"), config, None)
    printed = capsys.readouterr().out
    assert [each.name for each in entries] == ["scan 1"]
    for words in (
        "Line 3, ID B. No usable scan",
        "ID C. Retention",
        "Excluded scan 4",
        "ID D 1. No scan",
    ):
        assert words in printed
    for line in printed.splitlines():
        if line.startswith("  octopacs"):
            assert CliRunner().invoke(app, shlex.split(line)[1:]).exit_code == 0, line
    assert [each.key for each in ward.rows(BackfillStep)] == ["B", "D 1"]
    assert [each.scan_id for each in ward.rows(Recall)] == [3]
    assert Path("new model-missing.csv").stat().st_mode & 0o077 == 0


@only_sqlite
def test_a_reference_takes_the_numbers_that_outlast_the_files_and_nobody_with_ms(ward):
    ward.send(visit("anna", 2020), visit("bert", 2020))
    ward.mark_delivered()
    expire(ward, 1)
    rows = "A;healthy", "B;ms", "Z;ms"
    cohort = gather(ward, *rows, purpose=Purpose.REFERENCE)
    assert (names(cohort), cohort.ms_left_out, cohort.missing) == (["scan 1"], 2, [])
    found = cohort.entries[0].measure(None)
    assert (found.findings.comparable_um(), found.maps) == (gcipl("anna", 2020), None)
    assert gather(ward, *rows, purpose=Purpose.REFERENCE, segmenter="newer").to_recall == [1]


@only_sqlite
def test_a_signed_scan_is_measured_with_its_edits_and_segmented_only_if_need_be(
    open_desk, analyzer, exam
):
    desk = open_desk()
    desk.send(exam(**PEOPLE["anna"]), ring_scan(**PEOPLE["anna"]))
    automatic = desk.findings(1)["thickness_um"]
    desk.edit(1, surfaces=desk.raise_ilm(1, rows=2))
    desk.sign(1)
    signed = desk.findings(1)["thickness_um"]
    assert signed["RNFL"]["center"] > automatic["RNFL"]["center"] + 5
    measurer = CohortMeasurer(SHIPPED_SEGMENTER, Checkpoints())
    (entry,) = gather(desk, "A;ms", segmenter=measurer.card.sha256).entries
    stored = entry.measure(measurer)
    assert (stored.findings.thickness_um, stored.age) == (signed, 46.0)
    _, ring = gather(desk, "A;hc", purpose=Purpose.REFERENCE).entries
    assert ring.measure(measurer).findings.thickness_um == desk.findings(2)["thickness_um"]
    assert "_segmenter" not in vars(measurer)

    measurer._segmenter = analyzer._segmenter
    measurer.card = measurer.card.model_copy(update={"sha256": "newer"})
    np.testing.assert_allclose(
        entry.measure(measurer).maps.layers_um, stored.maps.layers_um, 0, 0.04
    )
    rot(desk, desk.rows(Scan)[0].path)
    with pytest.raises(UnusableScanError, match="damaged"):
        entry.measure(measurer)


@only_sqlite
def test_a_visit_with_circles_of_two_sizes_gives_both_to_a_reference_and_the_usual_to_a_page(
    open_desk, exam
):
    desk, anna = open_desk(), PEOPLE["anna"]
    desk.send(*(ring_scan(eye, **anna) for eye in "RL"))
    desk.send(ring_scan(diameters=(4.1,), **anna), exam(**anna))
    assert len(gather(desk, "A;healthy", purpose=Purpose.REFERENCE).entries) == 4
    with desk.database.begin() as session:
        history = load_history(session, 4)
    assert [each.scan_id for each in history.other_kind(history.scans[-1])] == [1, 2]
