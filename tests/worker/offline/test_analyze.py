"""`analyze` on a folder: its table, arrays and contact sheet, going on, and reuse by a cohort."""

import csv
import json
import os
import re
import resource
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from ai.core.errors import UserError
from ai.fshape.eye_maps import EyeMaps, NotAssessableError
from dicom_io.reading.formats import Source
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import save
from tests.support.device_files import e2e, vol
from tests.support.ring_phantom import make_ring_phantom
from worker.audit.research_rows import EyeVisit
from worker.audit.study_table import write_table
from worker.cli.cohorts import find_entries
from worker.cli.main import app
from worker.cohorts.entries import Purpose
from worker.cohorts.measuring import UnusableScanError
from worker.core.enums import IdentityDoubt, ObjectKind
from worker.offline import scan_job
from worker.offline.batch import find_inputs
from worker.offline.contact_sheet import write_sheet
from worker.offline.converting import save_objects
from worker.offline.manifest import Manifest
from worker.offline.run_folder import RunFolder
from worker.offline.run_scans import scans_of
from worker.settings.model import Settings

STORED = Path(__file__).parents[2] / "stored/run-format-1"
OUT = Path("in/out")  # inside the inputs, where a second run must not take it for more of them


def in_this_process(chains, *_):
    for job in chain.from_iterable(chains):
        scan_job.run_job(job)
        yield job


@pytest.fixture(autouse=True)
def analyzed(monkeypatch, analyzer):
    """The sources that have been processed, in order. Runs use the shared analyzer here."""
    sources, run_job = [], scan_job.run_job
    monkeypatch.setattr("worker.cli.files.Worker", lambda fork: None)
    monkeypatch.setattr("worker.offline.batch.run_chains", in_this_process)
    monkeypatch.setattr(scan_job, "load_analyzer", lambda _: analyzer)
    monkeypatch.setattr(
        scan_job, "run_job", lambda job: (run_job(job), sources.append(Path(job.scan.name).name))
    )
    Path("in").mkdir()
    return sources


def analyze(*options, objects="none"):
    arguments = ["analyze", "in", "--out", str(OUT), "--objects", objects, *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def table(name="results.csv"):
    with (OUT / name).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {Path(next(iter(row.values()))).name: row for row in rows}


def spacing_of(volume):
    return volume.raster.between_mm, volume.raster.axial_mm, volume.raster.lateral_mm


def test_every_file_of_a_mixed_folder_is_a_row_or_is_counted(small_cube, small_analysis, exam):
    bscans, spacing = small_cube.bscans, spacing_of(small_cube)
    Path("in/a.vol").write_bytes(whole := vol(bscans, spacing))
    Path("in/a copy.vol").write_bytes(whole)
    Path("in/cut.vol").write_bytes(whole[:-9])
    Path("in/two.e2e").write_bytes(e2e((bscans[:1], spacing, b"L"), (bscans[:2], spacing, b"L")))
    save(exam(PixelData=bytes(bscans.size)), Path("in/<b>dark.dcm"))
    np.save("in/unlisted.npy", bscans)
    for name in ("empty.vol", "empty too.vol", "loop"):
        Path("in", name).symlink_to(name) if name == "loop" else Path("in", name).touch()
    Image.new("RGB", (9, 9)).save("in/holiday.jpg")
    Path("in/list.csv").write_text("path,subject,group,visit\na.vol,=S1,ms,V1\ngone.vol,S2,ms,V1")

    done = analyze("--manifest", "in/list.csv")
    rows = table()
    assert done.exit_code == 1
    assert {name: (row["outcome"], row["reason_code"]) for name, row in rows.items()} == {
        "<b>dark.dcm": ("analyzed", "poor_quality"),
        "a copy.vol": ("analyzed", ""),
        "a.vol": ("analyzed", ""),
        "cut.vol": ("failed", "damaged"),
        "empty too.vol": ("failed", "damaged"),
        "empty.vol": ("failed", "damaged"),
        "loop": ("failed", "analysis_error"),
        "two.e2e#1": ("skipped", "single_bscan"),
        "two.e2e#2": ("failed", "invalid_pixel_spacing"),
        "unlisted.npy": ("skipped", "geometry_missing"),
        "gone.vol": ("failed", "analysis_error"),
    }
    assert [name for name, row in rows.items() if row["included"] == "True"] == ["a.vol"]
    assert rows["a copy.vol"]["duplicate_of"] == "in/a.vol"
    row = rows["a.vol"]
    assert [row[e] for e in ("subject", "group", "visit", "age")] == ["'=S1", "ms", "V1", "55.9"]
    um = small_analysis.findings.thickness_um["GCIPL"]["inner_nasal"]
    assert float(row["thickness_um_GCIPL_inner_nasal"]) == pytest.approx(um, abs=0.2)
    assert list(row)[:2] == ["source", "outcome"]
    assert set(EyeVisit.columns()) < set(row) == set(dictionary := table("dictionary.csv"))
    assert dictionary["thickness_um_INL_annulus_1_to_5mm"]["unit"] == "um"
    assert "Not scans: 2 (" in done.stdout
    assert (OUT / "not_scans.txt").read_text().split() == ["in/holiday.jpg", "in/list.csv"]

    sheet = (OUT / "sheet.html").read_text()
    shown = [Path(each).name for each in re.findall("<h3>(.*)</h3>", sheet)]
    assert shown[6:8] == ["&lt;b&gt;dark.dcm", "a.vol"]
    assert (len(shown), shown[-1], sheet.count("data:image/jpeg")) == (11, "a copy.vol", 2)
    assert not list(OUT.rglob("*.dcm"))
    assert {path.stat().st_mode & 0o077 for path in (OUT, *OUT.rglob("*"))} == {0}


def test_a_file_of_several_scans_is_listed_once_to_plan_and_once_to_read(small_cube, monkeypatch):
    line = small_cube.bscans[:1], spacing_of(small_cube), b"L"
    Path("in/three.e2e").write_bytes(e2e(line, line, line))
    listed, exports = [], Source.exports
    monkeypatch.setattr(Source, "exports", lambda *given: listed.append(1) or exports(*given))
    analyze()
    assert [row["reason_code"] for row in table().values()] == ["single_bscan"] * 3
    assert len(listed) == 2


def test_a_run_goes_on_where_it_stopped_and_repeats_only_what_has_changed(
    exam, analyzed, monkeypatch
):
    for name, eye, year in (("a", "R", 2026), ("b", "L", 2026), ("c", "R", 2025)):
        save(exam(eye, StudyDate=f"{year}0105"), Path("in", name))
    save(exam(PatientID="other", PixelData=bytes(len(exam().PixelData))), Path("in/d"))
    run_job = scan_job.run_job

    def interrupt(job):
        if analyzed:
            raise KeyboardInterrupt
        run_job(job)

    with monkeypatch.context() as patch:
        patch.setattr(scan_job, "run_job", interrupt)
        assert analyze().exit_code == 130
    with pytest.raises(UserError, match="unfinished"):
        scans_of([OUT], None, Settings(), Path("work"))
    a, b, *_ = first = json.loads(analyze("--json").stdout)
    assert analyzed == ["c", "a", "b", "d"]
    assert (a["change"]["last_visit"], table()["a"]["day"]) == ("2025-01-05", "365")
    assert a["inter_eye"] == b["inter_eye"] is not None
    assert first[2]["inter_eye"] is None

    os.utime("in/a")
    assert json.loads(analyze("--json").stdout) == first
    before = Path("in/d").stat()
    Path("in/d").write_bytes(Path("in/d").read_bytes()[:-1] + b"\1")
    os.utime("in/d", ns=(before.st_atime_ns, before.st_mtime_ns))
    analyze()
    assert analyzed[4:] == ["d"]

    for name in "abc":
        Path("in", name).unlink()
    Path("model").mkdir()
    Path("model/card.json").write_text("another model's")
    monkeypatch.setenv("OCTOPACS_MODELS__SEGMENTER", "model")
    analyze()
    assert (analyzed[5:], list(table())) == (["d"], ["d"])
    with RunFolder(OUT).locked(), pytest.raises(UserError, match="Another run"):
        analyze()


def test_a_copy_takes_neither_the_row_nor_the_fellow_eye_of_its_original(exam):
    misspaced = exam(PatientID="other")
    for frame in misspaced.PerFrameFunctionalGroupsSequence:
        frame.PlanePositionSequence[0].ImagePositionPatient[2] *= 0.75
    misspaced.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness *= 0.75
    left = exam("L")
    left.PixelData = np.roll(left.pixel_array, 4, axis=1).tobytes()
    for name, scan in {"a": misspaced, "left": left, "right": exam(), "right copy": exam()}.items():
        save(scan, Path("in", name))
    found, rows = json.loads(analyze("--json").stdout), table()
    assert [name for name, row in rows.items() if row["included"] == "True"] == ["left", "right"]
    assert (rows["a"]["reason_code"], rows["a"]["duplicate_of"]) == ("cube_too_small", "in/right")
    assert [each["source"] for each in found if each["inter_eye"]] == ["in/left", "in/right"]


def test_an_input_beside_the_outputs_is_not_taken_for_one():
    names = [f"{kind}-1.2.826.0.1.3680043.8.498.1234567.dcm" for kind in ("opt", "seg")]
    for name in names:
        Path("in", name).touch()
    found = find_inputs([Path("in")], Manifest(), Path("in"))
    assert [each.path.name for each in found.sources] == names[:1]


def test_a_mistyped_path_leaves_the_last_run_as_it_is():
    Path("in/cut.dcm").write_bytes(b"")
    analyze()
    with pytest.raises(UserError, match="no file or folder inn"):
        CliRunner().invoke(app, ["analyze", "inn", "--out", str(OUT)], catch_exceptions=False)
    assert list(table()) == ["cut.dcm"]
    assert RunFolder(OUT).is_finished


def test_a_full_disk_is_named_in_one_line_and_leaves_no_part_of_a_file(exam):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, limits[1]))
    try:
        with pytest.raises(UserError, match=r"^in has no room: File too large\. .*again\.$"):
            save_objects({ObjectKind.SOURCE: exam()}, Path("in"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path("in").iterdir())


def test_a_stored_run_still_gives_its_table_its_sheet_and_a_cohort(monkeypatch):
    OUT.mkdir()
    write_table(folder := RunFolder(STORED), OUT / "results.csv", OUT / "dictionary.csv")
    write_sheet(folder, OUT / "sheet.html")
    row, maps = table()["a.dcm"], np.load(next(STORED.glob("maps-*.npz")))
    assert (row["subject"], row["age"], row["included"]) == ("S1", "41.0", "True")
    assert "data:image/jpeg" in (OUT / "sheet.html").read_text()
    card = SimpleNamespace(sha256=row["segmenter_sha256"])
    monkeypatch.setattr("ai.models.cards.SegmenterCard.read", lambda _: card)
    (scan,) = scans_of([STORED], None, Settings(), Path("work"))
    assert np.array_equal(scan.maps().layers_um[1], maps["GCIPL"], equal_nan=True)


def test_surfaces_and_maps_lie_on_the_files_own_pixels(small_cube, small_analysis, analyzed):
    np.save("in/cube.npy", small_cube.bscans[::-1, :, ::-1])
    ring = make_ring_phantom()
    ends, spacing = [(4, 2.25, 4, 4)], (0, *spacing_of(ring.volume)[1:])  # it starts at the top
    turned = np.roll(ring.volume.bscans, -192, 2)
    Path("in/ring.vol").write_bytes(vol(turned, spacing, pattern=2, ends=ends))
    Path("list.csv").write_text(
        "path,eye,first_column,first_bscan,between_mm,axial_mm,lateral_mm,manufacturer,age\n"
        "cube.npy,R,nasal,superior,{},{},{},Heidelberg,41".format(*spacing_of(small_cube))
    )
    options = "--manifest", "list.csv", "--json"
    cube, circle = json.loads(analyze(*options, objects="surfaces,maps").stdout)
    surfaces, maps = (np.load(cube["files"][kind]) for kind in ("surfaces", "maps"))
    expected = small_analysis.retina.segmentation.surfaces[::-1, :, ::-1].transpose(1, 0, 2)
    assert np.nanmax(np.abs(surfaces["surfaces"] - expected)) < 0.05
    assert (surfaces["names"][0], maps["x_mm"][0, 0] > 0, maps["y_mm"][0, 0] > 0) == ("ILM", 1, 1)
    for kind, new in (("surfaces", surfaces), ("maps", maps)):
        old = np.load(next(STORED.glob(f"{kind}-*.npz")))
        assert all((new[k].shape, new[k].dtype) == (v.shape, v.dtype) for k, v in old.items())
    center = maps["total"][np.hypot(maps["x_mm"], maps["y_mm"]) <= 0.5].mean()
    assert center == pytest.approx(cube["thickness_um"]["total"]["center"], abs=4)

    lines, profile = (np.load(circle["files"][kind]) for kind in ("surfaces", "maps"))
    assert np.nanmean(np.abs(lines["surfaces"][0] - np.roll(ring.surfaces[:, 0], -192, 1))) < 1.5
    assert profile["angle_deg"][0, 0] == 90
    um = float(table()["ring.vol"]["thickness_um_pRNFL_global"])
    assert profile["pRNFL"].mean() == pytest.approx(um, abs=0.1)
    assert (OUT / "sheet.html").read_text().count("data:image/jpeg") == 2

    assert [each["files"] for each in json.loads(analyze(*options).stdout)] == [{}, {}]
    Path(circle["files"]["maps"]).unlink()
    analyze(*options, objects="maps")
    assert analyzed == ["cube.npy", "ring.vol", "ring.vol"]


def test_a_cohort_takes_its_maps_from_a_run_or_makes_one(exam, small_analysis, analyzed):
    save(exam(PatientBirthDate="19860105"), Path("in/a"))
    Path("list.csv").write_text("path,subject,label\nin/a,S1,ms")
    (made,) = scans_of([], Path("list.csv"), Settings(), OUT)
    assert (made.subject, made.group, made.age, made.make) == ("S1", "ms", 40, "heidelberg")
    expected = EyeMaps.of(small_analysis.retina)
    assert np.allclose(made.maps().layers_um, expected.layers_um, atol=0.04, equal_nan=True)
    assert made.maps().frame.center == pytest.approx(expected.frame.center, abs=0.01)

    Path("list.csv").write_text("path,subject,label\nin/a,renamed,healthy")
    (reused,) = scans_of([OUT], Path("list.csv"), Settings(), Path("work"))
    analyze("--manifest", "list.csv")
    assert (reused.group, table()["a"]["group"], analyzed) == ("healthy", "healthy", ["a"])


def test_the_manifests_age_is_the_one_that_a_scan_is_scored_with(exam, monkeypatch):
    def score_eye(*_, age):
        raise NotAssessableError(f"Aged {age}.")

    monkeypatch.setattr("ai.analyses.analyzer.score_eye", score_eye)
    save(exam(PatientBirthDate="19860105"), Path("in/a"))
    for cell, age in (("", 40.0), ("52", 52.0)):
        Path("list.csv").write_text(f"path,age\nin/a,{cell}")
        (found,) = json.loads(analyze("--manifest", "list.csv", "--json").stdout)
        assert (found["ms"]["reason"], table()["a"]["age"]) == (f"Aged {age}.", str(age))


@pytest.mark.parametrize("purpose", Purpose)
def test_a_cohort_takes_the_manifest_of_analyze(exam, purpose):
    save(exam(), Path("in/a"))
    Path("list.csv").write_text("file,subject,group\nin,,healthy\nin/a,S1,")
    (entry,) = find_entries(Path("list.csv"), purpose, OUT, None, None)
    assert (entry.person, entry.has_ms) == ("s1", False)
    doubtful = replace(entry.scan, identity_doubt=IdentityDoubt.SHARED_ID)
    with pytest.raises(UnusableScanError, match="may share the patient ID"):
        replace(entry, scan=doubtful).measure(None)


def test_a_strip_is_skipped_in_the_table_and_measured_for_a_cohort(phantom):
    strip = replace(phantom.volume, bscans=phantom.volume.bscans[9:16])
    save(build_tomogram(strip), Path("in/strip"))
    analyze(objects="maps")
    row, (scan,) = table()["strip"], scans_of([OUT], None, Settings(), Path("work"))
    assert (row["reason_code"], row["thickness_um_total_center"], row["files"]) == (
        "cube_too_small",
        "",
        "",
    )
    assert scan.maps().layers_um.shape == (7, 7, 256)
