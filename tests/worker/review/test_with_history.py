"""Signatures in combination with other visits, upgrades, corrections and erasures."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from pydicom import dcmread

from ai.analyses.measuring import measure
from ai.analyses.mending import mend
from ai.comparison.same_eye import Alignment
from ai.core.codes import QualityCode, QualityProblem
from ai.core.edits import ACCEPTABLE, Edits
from ai.core.eye_match import EyeMatch
from ai.core.findings import MsFinding, MsOutcome
from ai.quality import scan_checks
from tests.support.builders import on_localizer, with_localizer
from tests.support.ward import PEOPLE, corrected, expire
from worker.db.tables import Scan
from worker.pipeline import matching, result_objects
from worker.rendering import report
from worker.rendering.drawing import Box

ANNA, BERT = PEOPLE["anna"], PEOPLE["bert"]
only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def center_um(desk, scan):
    return desk.findings(scan)["thickness_um"]["total"]["center"]


@pytest.fixture
def same_vessels(monkeypatch):
    """These tests send the same pixels at each visit, so a centre carries over unchanged."""
    monkeypatch.setattr(
        matching, "match_patterns", lambda then, _: Alignment(EyeMatch.SAME, 9, then.center)
    )


def upgrade(analyzer, monkeypatch, **hashes):
    monkeypatch.setattr(analyzer, "models", analyzer.models.model_copy(update=hashes))


@only_sqlite
def test_a_mend_during_a_later_visits_analysis_reaches_its_trend(open_desk, exam, monkeypatch):
    desk = open_desk()
    desk.send(exam(**ANNA, StudyDate="20250105"))
    desk.edit(1, surfaces=desk.raise_ilm(1))
    build, once = result_objects.build_seg, [True]

    def build_while_another_worker_mends(*arguments):
        if once and once.pop():
            desk.sign(1)
        return build(*arguments)

    monkeypatch.setattr(result_objects, "build_seg", build_while_another_worker_mends)
    desk.send(exam(**ANNA))
    assert desk.findings(2)["change"]["visits"][0]["center_um"] == center_um(desk, 1)


@only_sqlite
def test_a_grid_moved_at_a_later_visit_makes_no_false_change(open_desk, exam, same_vessels):
    desk = open_desk()
    desk.send(exam(**ANNA, StudyDate="20250105"), exam(**ANNA))
    assert desk.findings(2)["change"]["center_um"] == 0
    at = desk.state(2)["numbers"]["center"]
    desk.edit(2, center=at | {"column": at["column"] + 12})
    desk.sign(2)
    assert desk.findings(2)["change"]["center_um"] == 0


@only_sqlite
def test_the_next_visit_takes_a_moved_grid(open_desk, exam, same_vessels):
    desk = open_desk()
    desk.send(*(exam(**ANNA, StudyDate=day) for day in ("20240105", "20251205", "20260105")))
    at = desk.state(1)["numbers"]["center"]
    desk.edit(1, center=at | {"column": at["column"] + 12})
    desk.sign(1)
    assert [center_um(desk, 2), center_um(desk, 3)] == [center_um(desk, 1)] * 2


@only_sqlite
def test_a_signed_next_visit_shows_no_false_change(open_desk, exam, same_vessels):
    desk = open_desk()
    desk.send(exam(**ANNA, StudyDate="20250105"), exam(**ANNA))
    desk.sign(2)
    at = desk.state(1)["numbers"]["center"]
    desk.edit(1, center=at | {"column": at["column"] + 12})
    desk.sign(1)
    assert desk.findings(2)["change"]["center_um"] == 0


def test_a_moved_grid_does_not_bypass_the_scale_check(analysis):
    cube, columns = analysis.cube, np.arange(-30, 210).clip(0)  # the pit lies off centre

    def crop(part):
        arrays = {k: v for k, v in vars(part).items() if k in part.__dataclass_fields__}
        return replace(
            part, **{k: v[..., columns] for k, v in arrays.items() if isinstance(v, np.ndarray)}
        )

    seg = replace(crop(cube.segmentation), doubt=crop(cube.segmentation.doubt))
    true = replace(cube, segmentation=seg, readable=crop(cube.readable))
    cube = replace(true, raster=replace(cube.raster, lateral_mm=cube.raster.lateral_mm * 2))
    assert measure(cube, None).findings.quality.codes == ["wrong_scale"]
    on_pit = {"frame": cube.pit.bscan + 1, "column": cube.pit.column}
    found = measure(cube, None, Edits(center=on_pit, accepted=["off_center"])).findings
    right = measure(true, None).findings.thickness_um["total"]
    assert not found.quality.passed, (found.thickness_um["total"]["center"], right["center"])


@only_sqlite
@pytest.mark.parametrize("policy", ["none", "required"])
def test_a_failed_scan_that_an_upgrade_measures(open_desk, exam, analyzer, monkeypatch, policy):

    desk = open_desk(policy)
    with monkeypatch.context() as old_model:
        problem = QualityProblem(QualityCode.MOTION, "The eye moved.")
        old_model.setattr(scan_checks, "motion_problems", lambda _: [problem])
        desk.send(exam(**ANNA, StudyDate="20250105"))
        if policy == "required":
            desk.sign(1)
    upgrade(analyzer, monkeypatch, segmenter_sha256="new")
    desk.send(exam(**ANNA))
    desk.mark_delivered()
    if policy == "required":
        desk.sign(2)
    else:
        assert desk.findings(2)["change"]
        desk.sign(1, reject=True, reason="Motion")
    assert not desk.findings(1)["quality"]["passed"]
    assert desk.findings(2)["change"] is None


@only_sqlite
def test_erasing_the_wrongly_named_patient_keeps_anothers_edits(open_desk, exam, command):
    desk = open_desk()
    desk.send(exam("L", **ANNA, StudyDate="20240105"), scan := exam(**ANNA))
    mended = desk.edit(2, surfaces=desk.raise_ilm(2))["thickness_um"]["total"]["center"]
    desk.sign(2, reason="Anna Abel blinked")
    desk.send(corrected(scan, **BERT))
    assert center_um(desk, 3) == mended
    desk.mark_delivered()
    command("erase", "--patient", "A", "--yes")
    command("reprocess", 3)
    desk.work()
    assert center_um(desk, 3) == mended


@only_sqlite
def test_a_draft_outlives_a_devices_correction(open_desk, exam):
    desk = open_desk()
    desk.send(scan := exam(**ANNA))
    desk.edit(1, surfaces=desk.raise_ilm(1))
    desk.send(corrected(scan, PatientName="Abel^Anna^Maria"))
    assert desk.state(2)["edits"]["surfaces"]


@only_sqlite
def test_a_stale_window_cannot_sign_another_draft(open_desk, exam):
    desk = open_desk()
    desk.send(exam())
    desk.edit(1, surfaces=desk.raise_ilm(1, rows=1))
    seen = desk.version(1)
    desk.call("DELETE", 1, "/draft", status=204)
    desk.edit(1, surfaces=desk.raise_ilm(1, rows=9))
    desk.call("POST", 1, "/sign", status=409, **seen)


@only_sqlite
def test_a_second_signature_keeps_who_changed_what(open_desk, exam):
    desk = open_desk()
    desk.send(exam())
    desk.edit(1, surfaces=desk.raise_ilm(1))
    desk.sign(1)
    with desk.console.api_client("Cy", "reviewer") as other:
        desk.call("POST", 1, "/sign", by=other, **desk.version(1))
    desk.work()
    assert "Corrected by Zoë Łaska, who moved the ILM" in " ".join(desk.findings(1)["cautions"])


@only_sqlite
def test_a_new_ms_score_is_not_verified(open_desk, exam, command, analyzer, monkeypatch):
    desk = open_desk("required")
    desk.send(exam())
    desk.sign(1)
    ms = MsFinding(outcome=MsOutcome.PATTERN_PRESENT, score=3.5, accuracy="AUC 0.9")
    monkeypatch.setattr(analyzer, "_assess_ms", lambda *_: (ms, None))
    upgrade(analyzer, monkeypatch, classifier_sha256="new")
    command("reprocess", 1)
    desk.work()
    assert desk.findings(1)["ms"]["score"] == 3.5
    assert dcmread(desk.file(1, "sr")).VerificationFlag == "UNVERIFIED"


@only_sqlite
def test_what_can_be_signed_can_be_reported(open_desk, exam, monkeypatch):
    monkeypatch.setattr("worker.pipeline.visit_reports.render_report", report.render_report)
    desk = open_desk()
    desk.send(exam())
    numbers = desk.edit(
        1,
        excluded=list(range(1, 14)),
        center={"frame": 7, "column": 64},
        accepted=list(ACCEPTABLE),
    )
    desk.sign(1, reason="Seen")
    assert (numbers["passed"], desk.rows(Scan)[0].state) == (False, "analyzed")


@only_sqlite
def test_a_late_localizer_does_not_mirror_a_signed_grid(open_desk, exam, same_vessels):
    desk, scan = open_desk(), on_localizer(exam(**ANNA))
    for frame in scan.PerFrameFunctionalGroupsSequence:
        frame.pop("PlanePositionSequence", None)
    photo = with_localizer(scan, PatientOrientation=["L", "H"], **ANNA)
    desk.send(exam(**ANNA, StudyDate="20250105"), scan)
    before = desk.state(2)
    desk.sign(2)
    desk.send(photo)
    after = desk.state(2)
    assert after["layout"]["order"] == before["layout"]["order"][::-1]
    assert after["numbers"]["center"] == pytest.approx(before["numbers"]["center"], abs=0.05)


def test_painted_fluid_counts_where_the_model_drew_it_too(small_analysis):
    cube = small_analysis.cube
    row = round(float(cube.segmentation.surfaces[6, 3, 90]))
    fluid, unsure = cube.segmentation.fluid.copy(), cube.readable.fluid.copy()
    fluid[6, row : row + 5, 85:95], unsure[6, 85:95] = 1, False
    cube = replace(
        cube,
        segmentation=replace(cube.segmentation, fluid=fluid),
        readable=replace(cube.readable, fluid=unsure),
    )
    runs = [(y, 85, 10) for y in range(row, row + 5)]

    edits = Edits(fluid=[{"frame": 7, "label": 1, "runs": runs}])
    assert mend(cube, edits).readable.fluid[6, 85:95].all()


@only_sqlite
def test_the_research_table_says_that_the_grid_was_moved(open_desk, exam, command):
    desk = open_desk()
    desk.send(exam())
    desk.edit(1, center={"frame": 7, "column": 70})
    desk.sign(1)
    row = next(csv.DictReader(io.StringIO(command("audit", "research", "--format", "csv"))))
    assert "found automatically" not in row["method_grid"]


@only_sqlite
def test_the_page_keeps_its_notice_under_two_signatures(open_desk, exam, monkeypatch):
    monkeypatch.setattr("worker.pipeline.visit_reports.render_report", report.render_report)
    write, written = Box.write, []
    monkeypatch.setattr(
        Box, "write", lambda box, text, *a, **k: written.append(text) or write(box, text, *a, **k)
    )
    desk = open_desk("required")
    desk.send(exam(**ANNA), exam("L", **ANNA))
    desk.sign(1)
    written.clear()
    with desk.console.api_client("Bo Li", "reviewer") as other:
        desk.call("POST", 2, "/sign", by=other, **desk.version(2))
    desk.work()
    assert "not a cleared medical device" in " ".join(written), written[-1]


@only_sqlite
def test_a_blink_is_no_licence_to_report_unread_fluid_as_none(open_desk, exam):
    desk = open_desk()
    desk.send(exam())
    numbers = desk.edit(
        1,
        excluded=list(range(2, 14)),
        center={"frame": 7, "column": 64},
        accepted=list(ACCEPTABLE),
    )
    assert (numbers["fluid_nl"], numbers["problems"][-1]["code"]) == (None, "fluid_hidden")


@only_sqlite
def test_a_result_of_an_earlier_model_is_analyzed_again_first(
    open_desk, exam, analyzer, monkeypatch
):
    desk = open_desk()
    desk.send(exam())
    upgrade(analyzer, monkeypatch, segmenter_sha256="new")
    desk.send(exam(**BERT))
    assert not desk.state(1)["can_edit"]
    desk.call("POST", 1, "/sign", status=400, **desk.version(1))
    desk.call("POST", 1, "/prepare", status=204)
    desk.work()
    desk.sign(1)
    assert desk.findings(1)["review"]["is_signed"]


@only_sqlite
def test_names_survive_the_change_of_character_set(open_desk, exam):
    desk = open_desk()
    who = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Jörg", "PatientID": "Ä1"}
    desk.send(exam(**who), exam("L", **who))
    desk.sign(1)
    desk.sign(2)
    for kind in ("seg", "sr", "pdf", "comparison"):
        made = dcmread(desk.file(2, kind))
        assert (made.PatientName, made.PatientID) == ("Müller^Jörg", "Ä1")


@only_sqlite
def test_retention_keeps_the_study_of_a_held_scan(open_desk, exam):
    desk = open_desk("required")
    desk.send(one := exam(**ANNA), exam("L", **ANNA, StudyInstanceUID=one.StudyInstanceUID))
    desk.sign(2)
    desk.mark_delivered()
    with pytest.raises(AssertionError):
        expire(desk, 1, 2)
    assert not any(each.deleted_at for each in desk.rows(Scan))
