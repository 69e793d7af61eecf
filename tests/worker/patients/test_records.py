"""Patient records: people who share an ID, vessels that differ, and corrections with their undo."""

import json
import re

import pytest
from pydicom import dcmread

from ai.core.errors import UserError
from tests.support.builders import photograph
from tests.support.queries import audit
from tests.support.ward import BLANK, PEOPLE, corrected, visit
from worker.db.tables import Correction, Delivery, Neuritis, PatientRecord, Scan, VesselMatch
from worker.trail.verifying import verify

AS_ANNA = PEOPLE["anna"]
only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_a_scan_without_birth_date_or_sex_joins_neither_of_two_people(ward):
    anna, bert = visit("anna", 2021, faint=True), visit("bert", 2022, PatientID="A", faint=True)
    blank = [visit("anna", 2026, eye, PatientBirthDate="", PatientSex="") for eye in "RL"]
    blank[1].StudyInstanceUID = blank[0].StudyInstanceUID
    ward.send(anna, bert, *blank, later := visit("anna", 2027))
    assert [ward.trend(each) for each in (bert, blank[0], later)] == [[], [], [2021, 2027]]
    assert [ward.cautions(each) for each in (bert, *blank)] == [
        ["shared_id"], ["patient_unclear"], ["patient_unclear"],
    ]  # fmt: skip
    assert (ward.records(), ward.alarms()) == ([[1, 5], [2], [3, 4]], {"identity"})
    assert audit(ward.database, "comparisons") == []
    assert [each["scan"] for each in audit(ward.database, "flags")] == [5]
    assert not any(each["included"] for each in audit(ward.database, "research"))
    ward.correct("move", *blank, to_record=1)
    ward.correct("split", patient="A")
    ward.work()
    assert (ward.trend(later), ward.alarms()) == ([2021, 2026, 2027], set())
    assert (ward.cautions(blank[0]), len(audit(ward.database, "comparisons"))) == ([], 1)
    table = audit(ward.database, "research")
    assert (len({each["subject"] for each in table}), all(e["included"] for e in table)) == (
        2,
        True,
    )


def test_a_second_person_takes_back_the_reports_that_relied_on_a_blank_scan(ward):
    blank, anna = visit("bert", 2021, faint=True, PatientID="A", **BLANK), visit("anna", 2022)
    ward.send(blank, anna)
    ward.mark_delivered()
    shown = sorted(each.sop_instance_uid for each in ward.rows(Delivery, scan_id=2)[1:])
    assert ward.trend(anna) == [2021, 2022]
    ward.send(bert := visit("bert", 2023, PatientID="A"))
    assert (ward.trend(anna), ward.trend(bert), ward.rejected()) == ([], [], shown)
    assert "patient_unclear" in ward.cautions(blank)
    ward.correct("move", bert, to="B", name="Bach^Bert")
    ward.work()
    assert (ward.records(), ward.alarms()) == ([[1], [2], [3]], {"identity"})


def test_other_vessels_withhold_the_comparisons_until_the_scan_is_moved(ward):
    scans = visit("anna", 2021), visit("anna", 2022, "L"), visit("bert", 2022, **AS_ANNA)
    ward.send(
        visit("bert", 2020), *scans, third := visit("anna", 2023), last := visit("bert", 2024)
    )
    stray = scans[2]
    assert (ward.trend(stray), ward.cautions(stray)) == ([], ["vessels_differ"])
    assert (ward.trend(third), ward.cautions(third)) == ([2021, 2023], [])
    assert ward.results(third)[0]["not_compared"] == [
        {"day": "2022-01-05", "code": "other_vessels"}
    ]
    assert (audit(ward.database, "comparisons"), ward.alarms()) == ([], {"identity"})
    ward.mark_delivered()
    before = audit(ward.database, "results"), ward.files()
    preview = ward.correct("move", stray, to="B", preview=True)
    assert (audit(ward.database, "results"), ward.files(), ward.rows(Correction)) == (*before, [])
    done = ward.correct("move", stray, to="B")
    assert preview == done.model_copy(update={"correction": None})
    assert (done.analyzed_again, len(done.taken_back)) == ([4, 5, 6], 6)
    ward.work()
    assert (ward.trend(last), ward.results(third)[0]["not_compared"]) == ([2020, 2022, 2024], [])
    assert ward.alarms() == set()
    moved = ward.pending("sr")[0]
    assert (moved.PatientID, moved.PatientName, moved.SeriesNumber) == ("B", "Bach^Bert", 9102)
    assert "replaces v1" in moved.SeriesDescription
    assert dcmread(ward.settings.data_dir / ward.rows(Scan)[3].path).PatientID == "A"
    ward.undo(done.correction)
    ward.work()
    assert (ward.trend(last), ward.alarms()) == ([2020, 2024], {"identity"})
    assert ward.results(stray)[0]["patient"]["id"] == "A"
    assert not verify(ward.database).faults


@only_sqlite
def test_a_faint_pattern_decides_nothing_until_two_eyes_are_in_dispute(ward):
    faint = [visit("anna", year, faint=True) for year in (2022, 2024)]
    ward.send(visit("anna", 2021), faint[0], visit("bert", 2023, **AS_ANNA), faint[1])
    assert list(map(ward.trend, faint)) == [[2021, 2022], []]


@only_sqlite
def test_an_administrator_can_overrule_the_vessels_and_undo_that(ward):
    ward.send(visit("anna", 2021), visit("anna", 2022), odd := visit("bert", 2023, **AS_ANNA))
    done = ward.correct("same_eye", odd)
    ward.work()
    assert (ward.trend(odd), ward.cautions(odd), ward.alarms()) == ([2021, 2022, 2023], [], set())
    ward.undo(done.correction)
    ward.work()
    assert (ward.trend(odd), ward.alarms()) == ([], {"identity"})


def test_a_merge_joins_histories_takes_in_later_scans_and_can_be_undone(ward, command):
    ward.send(visit("anna", 2021, PatientID="OLD"), second := visit("anna", 2022))
    command("optic-neuritis", "--patient", "OLD", "--eye", "L", "--onset", "2020-01-01")
    ward.mark_delivered()
    merge = "patient", "merge", "--patient", "OLD", "--into", "A", "--reason", "Registered twice"
    assert "Scan 1: from record 1 to record 2 (ID A; Abel, Anna" in command(*merge, exits=1)
    assert ward.records() == [[1], [2]]
    (number,) = re.findall(r"Made correction (\d+)", command(*merge, "--yes"))
    ward.send(third := visit("anna", 2023, PatientID="OLD", PatientName="Neu^Anna"))
    assert (ward.trend(second), ward.trend(third)) == ([2021, 2022], [2021, 2022, 2023])
    assert (ward.rejected(), [each.record_id for each in ward.rows(Neuritis)]) == ([], [2])
    assert len(audit(ward.database, "results", patient="OLD")) == 3
    assert len({each["subject"] for each in audit(ward.database, "research")}) == 1
    ward.send(other := visit("bert", 2024, PatientID="OLD", faint=True))
    assert (ward.trend(other), ward.alarms()) == ([], {"identity"})
    command("patient", "undo", number, "--reason", "Twins", "--yes")
    ward.work()
    assert (ward.trend(second), ward.trend(third)) == ([], [2021, 2023])
    assert (len(ward.rejected()), [each.record_id for each in ward.rows(Neuritis)]) == (3, [1])
    (listed,) = json.loads(command("audit", "corrections", "--patient", "A", "--format", "json"))
    assert (listed["reason"], listed["undo_reason"]) == ("Registered twice", "Twins")
    assert "Twins" not in command("audit", "trail", "--format", "json")


@only_sqlite
def test_merging_a_mistyped_birth_date_ends_the_doubt_for_good(ward):
    typo = {"PatientBirthDate": "19800110"}
    ward.send(visit("anna", 2021), visit("anna", 2022, **typo), visit("anna", 2023, **BLANK))
    ward.correct("merge", record=2, to_record=1)
    ward.send(visit("anna", 2024, **typo), last := visit("anna", 2025, PatientName="Neu^Anna"))
    assert (ward.trend(last), ward.alarms()) == ([2021, 2022, 2023, 2024, 2025], set())
    assert not any(each["caution_codes"] for each in audit(ward.database, "results"))


@only_sqlite
def test_after_a_split_of_equal_headers_no_new_scan_is_placed_by_a_guess(ward):
    twin, photo = visit("bert", 2022, faint=True, **AS_ANNA), photograph()
    photo.update(AS_ANNA | {"StudyInstanceUID": twin.StudyInstanceUID})
    ward.send(visit("anna", 2021), photo, twin, third := visit("anna", 2023))
    ward.correct("split", twin)
    ward.send(new := visit("anna", 2024))
    assert (ward.trend(twin), ward.trend(third), ward.trend(new)) == ([], [2021, 2023], [])
    assert (ward.records(), ward.alarms()) == ([[1, 4], [2, 3], [5]], {"identity"})


def test_a_corrected_eye_is_measured_and_joins_that_eyes_later_reports(ward, command):
    wrong = visit("anna", 2021, "R", labeled="L")
    ward.send(wrong, right := visit("anna", 2022), left := visit("anna", 2022, "L"))
    assert ward.results(left)[0]["not_compared"] == [{"day": "2021-01-05", "code": "not_measured"}]
    command("patient", "eye", 1, "--eye", "r", "--reason", "Wrong side set", "--yes")
    ward.work()
    assert (ward.results(wrong)[0]["eye"], ward.cautions(wrong)) == ("R", ["eye_corrected"])
    assert (ward.trend(right), ward.results(left)[0]["not_compared"]) == ([2021, 2022], [])
    ward.undo(1)
    ward.work()
    assert (ward.results(wrong)[0]["eye"], ward.trend(right)) == ("L", [])


def test_a_devices_correction_is_forwarded_and_supersedes(ward):
    wrong = visit("bert", 2022, faint=True, **AS_ANNA)
    ward.send(visit("anna", 2021), wrong, anna := visit("anna", 2023), bert := visit("bert", 2024))
    ward.mark_delivered()
    shown = sorted(e.sop_instance_uid for k in (2, 3) for e in ward.rows(Delivery, scan_id=k)[1:])
    ward.send(right := corrected(wrong, **PEOPLE["bert"]), right)
    assert [each.PatientID for each in ward.pending("source")] == ["B"]
    assert (ward.trend(anna), ward.trend(bert), ward.rejected()) == (
        [2021, 2023],
        [2022, 2024],
        shown,
    )
    assert (ward.rows(Scan)[1].reason_code, ward.alarms()) == ("corrected_by_device", set())
    assert "earlier_rejected" in ward.cautions(right)
    assert len(audit(ward.database, "research")) == 4
    ward.receive(wrong, calling="PACS")  # the first copy, routed back
    assert ward.number(wrong) == 5
    ward.send(wrong)
    assert (ward.number(wrong), ward.trend(anna), ward.trend(bert)) == (2, [2021, 2022, 2023], [])
    assert [each.PatientID for each in ward.pending("source")] == ["A"]


@only_sqlite
def test_only_the_same_sender_with_the_same_pixels_can_correct(ward):
    ward.send(scan := visit("anna", 2021))
    ward.receive(right := corrected(scan, PatientID="Z"), calling="OTHER")
    ward.receive(corrected(scan, PatientID="Z", PixelData=visit("anna", 2022).PixelData))
    ward.receive(corrected(scan, StudyDescription="Another"))
    assert [each.reason_code for each in ward.rows(Scan)] == [None, *["uid_conflict"] * 3]
    ward.send(right)
    assert [each.state for each in ward.rows(Scan)[:2]] == ["withdrawn", "analyzed"]
    assert [each.PatientID for each in ward.pending("source")] == ["Z"]


def test_a_move_during_an_analysis_keeps_the_scan_out_of_its_trend(ward):
    ward.send(stray := visit("bert", 2021, faint=True, **AS_ANNA))
    ward.during_analysis.append(lambda: ward.correct("move", stray, to="B", name="Bach^Bert"))
    ward.send(anna := visit("anna", 2022))
    assert ward.trend(anna) == []


@only_sqlite
def test_a_command_asks_which_patient_of_several_and_erases_only_that_one(ward, command):
    ward.send(visit("anna", 2021), visit("bert", 2021, PatientID="A", IssuerOfPatientID="X"))
    ward.send(visit("cleo", 2021, PatientID="A"), visit("cleo", 2022, PatientID="A2"))
    ward.correct("merge", patient="A2", to_record=3)
    for arguments in (["reprocess"], ["resend"], ["retry"], ["cancel", "--to", "pacs"], ["erase"]):
        with pytest.raises(UserError, match=r"(?s)Which patient.*record 2 \(ID A of X; Bach, Bert"):
            command(*arguments, "--patient", "A")
    assert "analyse: 1" in command("reprocess", "--patient", "A", "--issuer", "X")
    ward.work()
    ward.mark_delivered()
    assert "Erased: scans 3, 4" in command("erase", "--patient", "A2", "--yes")
    assert [each.patient_id for each in ward.rows(PatientRecord)] == ["A", "A", "", ""]
    assert [(each.before, each.reason) for each in ward.rows(Correction)] == [(None, "Erased.")]
    assert (ward.rows(VesselMatch), ward.alarms()) == ([], set())
    stored = (ward.settings.data_dir.parent / "test.sqlite").read_bytes()
    assert not any(each in stored for each in (b"Cleo", b"1970-01-01", b"A2\0"))


@only_sqlite
def test_a_correction_that_makes_no_sense_says_why_and_changes_nothing(ward, command):
    ward.send(visit("anna", 2021), visit("bert", 2021), visit("bert", 2022, PatientID=""))
    mistakes = {
        ("merge", "--patient", "A", "--to", "A"): "already",
        ("merge", "--patient", "A"): "ID is empty",
        ("merge", "--patient", "A", "--to-record", 3): "no patient ID",
        ("merge", "--record", 3, "--to", "B"): "move it instead",
        ("move", 1, "--to", "Z"): "give the patient's name",
        ("move", 1, "--to", "B", "--name", "X^Y"): "has scans",
        ("move", 1, "--to", "Z", "--name", "X", "--born", "1.2.1980"): "--born: write the day",
        ("move", 1, "--to", "Z\\", "--name", "X"): "64 characters",
        ("move", 1, 2, "--to", "B"): "several records",
        ("move", 9, "--to", "B"): "no scan 9",
        ("split", 1): "nothing to split",
        ("split",): "Name the scans",
        ("eye", 1, "--eye", "R"): "already",
        ("same-eye", 1): "no other scan",
        ("undo", 1): "no correction 1",
    }
    for arguments, message in mistakes.items():
        with pytest.raises(UserError, match=message):
            command("patient", *arguments, "--reason", "x", "--yes")
    assert (ward.records(), ward.rows(Correction)) == ([[1], [2], [3]], [])
    command("patient", "move", 3, "--to", "B", "--reason", "x", "--yes")
    command("patient", "merge", "--patient", "B", "--to", "A", "--reason", "x", "--yes")
    with pytest.raises(UserError, match="undo that first"):
        ward.undo(1)
