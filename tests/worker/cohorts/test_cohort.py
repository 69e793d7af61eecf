"""Reading and measuring an MS cohort, and the commands `ms fit` and `ms evaluate`."""

import json
import shutil
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ai.analyses.analyzer import Analyzer
from ai.core.checkpoints import Checkpoints
from ai.core.errors import UserError
from ai.core.shipped import SHIPPED_SEGMENTER
from ai.datasets.phantom import make_phantom
from ai.fshape import cohort, fitting, registration
from ai.fshape.eye_maps import EyeMaps
from ai.fshape.groups import check_groups
from ai.models.cards import ClassifierCard
from dicom_io.writing.tomogram import build_tomogram
from tests.support import eyes
from tests.support.builders import photograph, save
from tests.support.data_sets import write_vol
from tests.support.findings import measured
from tests.support.rings import ring_scan
from worker.cli.cohorts import clear_work, find_entries
from worker.cli.main import app
from worker.cohorts.entries import Purpose, measure_entries
from worker.cohorts.files import FileEntry, read_cohort
from worker.cohorts.labeled import in_common_region
from worker.cohorts.measuring import CohortMeasurer, Measurements


def entry(path, person, *, has_ms):
    return FileEntry(str(path), person, has_ms, None)


@pytest.fixture
def read(tmp_path):
    def read(text, purpose=Purpose.CLASSIFIER):
        (tmp_path / "cohort.csv").write_text(text, newline="")
        return read_cohort(tmp_path / "cohort.csv", purpose)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,subject,label\neyes/a.dcm,p1,ms\nb.dcm,p2,healthy\n",
        "\ufeffOur cohort;;\r\n\r\nLabel;Path;Visit;Subject\r\n"
        "MS;eyes\\a.dcm;3;P1\r\n;;;\r\nHealthy ;b.dcm;4;p2",
        'path,label,"Name,\nfirst",subject,visit\neyes/a.dcm,ms,A,p1,1\nb.dcm,healthy,B,p2,1',
        '"path"\t"subject"\t"label"\n"eyes/a.dcm"\t"p1"\t"ms"\n"b.dcm"\t"p2"\t"healthy"',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text, tmp_path):
    assert read(text) == [
        entry(tmp_path / "eyes/a.dcm", "p1", has_ms=True),
        entry(tmp_path / "b.dcm", "p2", has_ms=False),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,who\na,b", "needs a header row"),
        ("path,subject,label\na,p1,maybe", r"Line 2 .* 'maybe'"),
        ('path,subject,label,note\na,p1,ms,"poor\nb,p2,ms,', r"Line 2 .* quote"),
        ("path,subject,label\n\na", r"Line 3 .* needs a path and a subject"),
        ("path,subject,label\na,p1,ms\n./a,p2,ms", "a second time"),
        ("path,subject,label,age\na,p1,ms,1975", "Line 2 .* age '1975'"),
        ("path,subject,label,age,Age\na,p1,ms,30,31", "two columns named age"),
    ],
)
def test_an_invalid_table_gives_a_clear_error(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_ages_are_read_as_people_write_them_and_a_reference_needs_no_label(read):
    cells = ["45", "45,5", "045Y", "45.5 years", "", "N/A"]
    rows = "\n".join(f"{k};p{k};{cell}" for k, cell in enumerate(cells))
    found = read(f"path;subject;Age (years)\n{rows}", Purpose.REFERENCE)
    assert [each.age for each in found] == [45, 45.5, 45, 45.5, None, None]
    assert not any(each.has_ms for each in found)
    with pytest.raises(UserError, match="column diagnosis: rename it to label"):
        read("path,subject,Diagnosis\na,p1,MS", Purpose.REFERENCE)


def test_too_few_people_or_one_in_both_groups_is_refused():
    with pytest.raises(UserError, match="0 usable healthy people and 9 with MS"):
        check_groups([(str(k), True) for k in range(9)])
    with pytest.raises(UserError, match="p1 is labelled both"):
        check_groups([("p1", True), ("p1", False)])


def test_strips_are_measured_and_each_exclusion_has_its_reason(tmp_path, monkeypatch):
    monkeypatch.setattr("ai.fshape.groups.MIN_PEOPLE", 1)
    volume = make_phantom((49, 256, 256)).volume
    bscans = volume.bscans[21:28]
    strip = save(build_tomogram(replace(volume, bscans=bscans)), tmp_path / "strip.dcm")
    save(build_tomogram(replace(volume, bscans=bscans | 1)), tmp_path / "other.dcm")
    entries = [
        entry(strip, "a", has_ms=True),
        entry(tmp_path / "other.dcm", "b", has_ms=False),
    ]
    entries += [entry(save(photograph(), tmp_path / "photo.dcm"), "c", has_ms=True)]
    entries += [entry(tmp_path / "gone.dcm", "d", has_ms=True)]
    entries += [entry(shutil.copy(strip, tmp_path / "copy.dcm"), "e", has_ms=True)]
    entries.insert(2, entry(save(ring_scan(), tmp_path / "ring.dcm"), "f", has_ms=True))
    excluded, measurer = {}, CohortMeasurer(SHIPPED_SEGMENTER, Checkpoints(tmp_path / "work"))
    scans = measure_entries(entries, measurer, excluded.__setitem__)
    kept, region = in_common_region(scans, excluded.__setitem__, symmetric=True)
    assert [(eye.person, eye.make) for eye in kept] == [("a", "heidelberg"), ("b", "heidelberg")]
    assert region.width_mm == 4.8
    assert 0.6 <= region.height_mm <= 0.9
    assert (
        region.fshape(kept[0].maps).signal - region.fshape(kept[1].maps).signal
    ).abs().mean() < 1
    assert scans[2][1].findings.ring.diameter_mm == 3.5
    assert "It is a ring" in excluded[str(tmp_path / "ring.dcm")]
    assert "Photography" in excluded[str(tmp_path / "photo.dcm")]
    assert "No such file" in excluded[str(tmp_path / "gone.dcm")]
    assert f"same scan as {strip}" in excluded[str(tmp_path / "copy.dcm")]
    with pytest.raises(UserError, match="with the other label"):
        measure_entries([entries[0], replace(entries[-1], has_ms=False)], measurer, print)
    with pytest.raises(NotADirectoryError):
        entries[0].measure(CohortMeasurer(SHIPPED_SEGMENTER, Checkpoints(strip / "work")))


def test_other_formats_go_through_a_run_which_is_a_cohort_too(tmp_path, phantom):
    strip, raster = phantom.volume.bscans[9:16], phantom.volume.raster
    write_vol(tmp_path / "a.vol", strip, raster.axial_mm, raster.lateral_mm, raster.between_mm)
    (table := tmp_path / "cohort.csv").write_text("path,subject,label,age\na.vol,P1,ms,40")
    (listed,) = find_entries(table, Purpose.CLASSIFIER, tmp_path, None, None)
    (tmp_path / "a.vol").unlink()
    assert find_entries(tmp_path / "work/scans", Purpose.CLASSIFIER, tmp_path, None, None) == [
        listed
    ]
    found = listed.measure(CohortMeasurer(SHIPPED_SEGMENTER, Checkpoints()))
    assert (listed.person, listed.has_ms, found.age, found.make) == ("p1", True, 40, "heidelberg")
    assert found.maps.layers_um.shape == (7, 7, 256)
    clear_work(Checkpoints(tmp_path / "work"), tmp_path)
    assert not (tmp_path / "work").exists()


def test_fit_resumes_and_writes_a_model_that_scores_and_evaluate_draws(
    tmp_path, monkeypatch, phantom
):
    """Simulated maps stand in for segmented scans, and registration takes few steps."""
    simulated, calls = {each.name: each for each in eyes.cohort(thinning=0.3).eyes}, []

    def segment(self, _):
        calls.append(self.path.name)
        maps = simulated[self.path.name].maps
        strip = EyeMaps(replace(maps.frame, bscan=1, column=30), maps.layers_um[:, 3:6, 30:91])
        return Measurements(measured(), "heidelberg", None, strip, self.name)

    def atlas(shapes, recipe, real=cohort.estimate_atlas):
        calls.append("atlas")
        if calls.count("atlas") == 3:
            raise KeyboardInterrupt
        return real(shapes, recipe)

    def run(*arguments):
        return CliRunner().invoke(app, ["ms", *arguments, "cohort.csv"])

    monkeypatch.setattr(FileEntry, "_segment", segment)
    monkeypatch.setattr(cohort, "estimate_atlas", atlas)
    monkeypatch.setattr(fitting, "GRID", fitting.GRID[:1])
    monkeypatch.setattr(registration, "COARSE_ITERATIONS", 1)
    monkeypatch.setattr(registration, "FINAL_ITERATIONS", 1)
    rows = [f"{name},{e.person},{'ms' if e.has_ms else 'control'}" for name, e in simulated.items()]
    (tmp_path / "cohort.csv").write_text("\n".join(["path,subject,label", *rows]))
    for name in simulated:
        (tmp_path / name).write_text(name)

    assert run("fit").exit_code != 0
    shutil.copytree("ms-model/work", "kept")
    assert "The model is in ms-model" in run("fit").output
    assert (len(calls), calls.count("atlas")) == (10 + 7, 7)  # six, and the one that was stopped
    assert {path.name for path in (tmp_path / "ms-model").iterdir()} == {
        "card.json",
        "classifier.npz",
        "segmenter",
    }
    card = ClassifierCard.read(tmp_path / "ms-model")
    assert (card.format, card.eyes, card.accuracy.auc) == (3, 10, 1)
    ms = Analyzer(SHIPPED_SEGMENTER, tmp_path / "ms-model").analyze(phantom.volume).findings.ms
    assert ms.score < 0
    assert ms.region.startswith("3 x 0.3 mm")

    printed = run("evaluate", "--work", "kept", "--shuffles", "2").output
    for words in ("Precision", "ETDRS sectors", "not shown to be better", "OS-RPE", "shuffled"):
        assert words in printed
    written = json.loads((tmp_path / "ms-evaluation/evaluation.json").read_text())
    assert written["accuracy"] == card.accuracy.model_dump(mode="json")
    assert len(list(tmp_path.glob("ms-evaluation/*.png"))) == 4
