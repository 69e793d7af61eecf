"""`retry`, `resend`, `reprocess`, `withdraw` and `cancel`."""

import json
import shutil
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pytest
from pydicom import dcmread
from sqlalchemy import select

from ai.core.errors import UserError
from ai.models.cards import SegmenterCard
from ai.models.reference_folder import ReferenceCard, load_references
from benchmarks.archive import fill
from tests.support import peers, reports
from tests.support.queries import audit
from tests.support.ward import visit
from worker.admin.outdated import is_outdated
from worker.db.tables import Delivery, Result, Scan
from worker.jobs import runner
from worker.settings.model import ModelSettings


@pytest.fixture
def site(small_site):
    return small_site


def sent(site, **wanted):
    rows = site.rows(Delivery, state="delivered", **wanted)
    return sorted(each.sop_instance_uid for each in rows if each.result_id)


def test_withdraw_sends_rejection_notes_and_removes_the_eye_from_other_reports(
    site, exam, command, tmp_path
):
    wrong, fellow, later = exam("R"), exam("L"), exam("R", StudyDate="20260701")
    unrelated = exam("R", PatientID="OTHER")
    site.send(wrong, fellow, later, unrelated)
    assert site.results(later)[0]["change"]
    orthanc = peers.Orthanc(tmp_path / "orthanc")
    orthanc.port = site.settings.destinations[0].port
    with orthanc:
        site.deliver()
        shown = sorted(set(sent(site)) - set(sent(site, scan_id=4)))
        output = command("withdraw", 1, "--reason", "Wrong patient")
        assert (site.rejected(), len(shown)) == (shown, 10)
        assert all(each in output for each in shown)
        notes = site.pending("rejection")
        site.work()
        assert (site.pages(), site.pending("comparison")) == ([b"L", b"R"], [])
        site.deliver()
        assert {each.SOPInstanceUID for each in notes} < set(orthanc.uids())
    assert [each.StudyInstanceUID for each in notes] == [
        e.StudyInstanceUID for e in (wrong, fellow, later)
    ]
    for note in notes:
        assert (note.ConceptNameCodeSequence[0].CodeValue, note.PatientID) == (
            "113037",
            wrong.PatientID,
        )
        assert peers.validator_errors(note.filename) == []
    assert (site.results(wrong), site.results(later)[0]["change"]) == ([], None)
    assert [each.state for each in site.rows(Scan)] == ["withdrawn"] + ["analyzed"] * 3
    kept = json.loads(command("audit", "results", "--superseded", "--format", "json"))
    assert [each["scan"] for each in kept] == [1, 2, 3]
    assert "in order" in command("verify")
    assert "note" not in command("withdraw", 1, "--reason", "Again")


def test_withdraw_cancels_undelivered_objects_without_a_rejection_note(site, exam, command):
    site.send(exam())
    site.change(Delivery, Delivery.kind == "seg", tries=2, turned_away=2)
    site.change(Delivery, Delivery.kind == "sr", tries=2, turned_away=1)
    command("withdraw", 1, "--reason", "Wrong eye")
    assert site.rejected() == [site.rows(Delivery, kind="sr")[0].sop_instance_uid]
    command("retry")
    command("resend", "--all")
    assert [each.kind for each in site.rows(Delivery, state="pending")] == ["source", "rejection"]


def test_a_withdrawal_during_an_analysis_takes_effect(site, exam, command, monkeypatch):
    site.during_analysis.append(lambda: command("withdraw", 1, "--reason", "Wrong eye"))
    site.send(exam())
    assert (site.rows(Result), len(site.files())) == ([], 1)
    site.send(exam())
    process, once = runner.process, [2]

    def racing(*arguments, **options):
        done = process(*arguments, **options)
        if once:
            assert done.findings.change
            command("withdraw", once.pop(), "--reason", "Wrong patient")
        return done

    monkeypatch.setattr(runner, "process", racing)
    site.send(later := exam(StudyDate="20260701"))
    assert site.results(later)[0]["change"] is None


def test_reprocessing_makes_new_uids_cites_the_old_report_and_keeps_it(site, exam, command):
    current, findings = site.analysis, site.analysis.findings
    models = findings.models.model_copy(update={"segmenter_sha256": "old"})
    site.analysis = replace(current, findings=findings.model_copy(update={"models": models}))
    site.send(right := exam("R"), exam("L"))
    site.analysis = current
    site.send(exam(PatientID="OTHER"))
    (old_report, *_), before = site.pending("sr"), site.files()
    site.mark_delivered()
    assert "analyse: 2" in command("reprocess", "--outdated")
    assert site.results(right)[0]["models"]["segmenter_sha256"] == "old"
    site.work()
    assert site.results(right)[0]["models"] == findings.models.model_dump()
    new = [each.sop_instance_uid for each in site.rows(Delivery, state="pending")]
    assert (len(new), set(new) & set(sent(site)), site.rejected()) == (7, set(), [])
    report = site.pending("sr")[0]
    (cited,) = (
        report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    )
    assert cited.ReferencedSOPInstanceUID == old_report.SOPInstanceUID
    assert "replace the earlier" in reports.texts(report)
    assert peers.validator_errors(report.filename) == []
    assert set(before) < set(site.files())
    pairs = audit(site.database, "comparisons")
    assert [each["superseded"] for each in pairs] == [True, False]
    assert "analyse: 0" in command("reprocess", "--outdated")


def test_results_that_another_reference_ranked_are_outdated(database, tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[2] / "stored/reference-format-1", tmp_path / "r"
    )
    card = ReferenceCard.read(folder)
    card.model_copy(update={"segmenter_sha256": None}).write(folder)  # for the shipped segmenter
    references, models = load_references(folder), ModelSettings()
    own, shipped = references.site.sha256, references.shipped.sha256
    maker = references.site.ranges.make.title()
    cases = {  # the manufacturer, a ring's diameter, and the reference that ranked the scan
        "cube": (maker, None, None),
        "cube in own": (maker, None, own),
        "cube in earlier": (maker, None, "earlier"),
        "ring": (maker, 3.46, None),
        "ring in own": (maker, 3.46, own),
        "ring in earlier": (maker, 3.46, "earlier"),
        "ring in shipped": (maker, 3.46, shipped),
        "wide ring in shipped": (maker, 4.7, shipped),
        "other make's ring in shipped": ("Other", 3.46, shipped),
    }
    fill(database.kw["bind"].url, 12)
    with database.begin() as session:
        for result, case in zip_longest(session.scalars(select(Result).order_by("id")), cases):
            result.segmenter_sha256 = SegmenterCard.read(models.segmenter).sha256
            result.classifier_sha256 = None
            if not case:
                result.findings = {"thickness_um": None, "norms": None}
                continue
            result.scan.reason, (result.scan.manufacturer, mm, ranked_in) = case, cases[case]
            result.findings = result.findings | {
                "ring": mm and {"diameter_mm": mm},
                "norms": ranked_in and {"reference_sha256": ranked_in},
            }

    def outdated(reference):
        condition = is_outdated(ModelSettings(reference=reference), database)
        with database.begin() as session:
            return set(session.scalars(select(Scan.reason).where(condition)))

    always = {"cube in earlier", "ring", "ring in earlier"}
    assert outdated(None) == always | {"cube in own", "ring in own"}
    assert outdated(folder) == always | {"cube", "ring in shipped"}


def test_a_failed_reprocess_keeps_the_current_result_and_can_be_retried(site, exam, command):
    site.send(scan := exam())
    command("reprocess", "--patient", scan.PatientID)
    for _ in range(3):
        site.during_analysis.append(lambda: 1 / 0)
        site.worker.run(1)
    assert (site.rows(Scan)[0].state, len(site.results(scan))) == ("failed", 1)
    assert "1 to analyse" in command("retry", 1)


def test_resend_gives_the_same_objects_to_a_pacs_that_is_new_or_has_left_shadow_mode(
    site, exam, command, tmp_path
):
    site.send(exam("R"), exam("L"))
    first = {each.sop_instance_uid for each in site.rows(Delivery)}
    site.mark_delivered()
    assert "deliver: 5" in command("resend", 1)
    assert "Deliveries canceled: 5" in command("cancel", "--to", "pacs", "--all")
    with (tmp_path / "octopacs.toml").open("a") as file:
        file.write('[[destinations]]\nname="new"\nae_title="B"\nhost="b"\nport=104\nshadow=true\n')
    assert "deliver: 2" in command("resend", "--all", "--to", "new")
    config = tmp_path / "octopacs.toml"
    config.write_text(config.read_text().replace("shadow=true", ""))
    assert "deliver: 9" in command("resend", "--all", "--to", "new")
    pending = site.rows(Delivery, state="pending")
    assert {
        (e.destination, dcmread(site.settings.data_dir / e.path).SOPInstanceUID) for e in pending
    } == {("new", each) for each in first}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_invalid_arguments_are_refused_and_change_nothing(site, exam, command):
    site.send(exam())
    mistakes = {
        ("withdraw", 1, 2, "--reason", "x"): "no scan 2",
        ("withdraw", 1, "--reason", " "): "Give a reason",
        ("reprocess",): "Name the scans",
        ("reprocess", "--patient", ""): "is empty",
        ("resend", "--accession", "7"): "No scan matches",
        ("resend", 1, "--to", "pax"): "They have: pacs",
    }
    for arguments, message in mistakes.items():
        with pytest.raises(UserError, match=message):
            command(*arguments)
    assert site.rows(Scan)[0].state == "analyzed"


def test_withdraw_rejects_a_superseded_report_whose_trend_used_the_scan(site, exam, command):
    site.send(exam(), exam(StudyDate="20260701"))
    site.mark_delivered()
    shown, findings = sent(site), site.analysis.findings
    models = findings.models.model_copy(update={"segmenter_sha256": "new"})
    site.analysis = replace(site.analysis, findings=findings.model_copy(update={"models": models}))
    command("reprocess", 2)
    site.work()
    command("withdraw", 1, "--reason", "Wrong patient")
    assert site.rejected() == shown


def test_withdraw_survives_a_corrupt_file_and_a_canceled_note_can_be_resent(site, exam, command):
    site.send(exam())
    site.mark_delivered()
    (damaged,) = site.rows(Delivery, kind="sr")
    (site.settings.data_dir / damaged.path).write_bytes(b"rot")
    assert f"{damaged.sop_instance_uid} (its file is lost" in command(
        "withdraw", 1, "--reason", "x"
    )
    command("cancel", "--to", "pacs", "--all")
    assert site.rejected() == []
    assert "deliver: 1" in command("resend", 1)
    assert len(site.rejected()) == 2


@pytest.mark.parametrize("number", [1, 2])
def test_resending_either_eye_takes_the_inter_eye_report_along(ward, command, number):
    ward.send(visit("anna", 2020, "R"), visit("anna", 2020, "L"))
    ward.mark_delivered()
    assert "deliver: 5" in command("resend", number)
    assert len(ward.pending("comparison")) == 1
