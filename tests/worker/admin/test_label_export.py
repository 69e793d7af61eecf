"""The export of signed scans as a training set."""

import re
from pathlib import Path

import numpy as np
import pytest

from ai.core.anatomy import SEGMENTS, Eye, Fluid
from ai.core.errors import UserError
from ai.datasets.example import FAR, AllowedClasses
from ai.segmentation.result import layer_labels
from dicom_io.seg.building import build_seg
from dicom_io.writing.tomogram import build_tomogram
from tests.support.builders import save
from tests.support.queries import audit
from tests.support.signing import sign
from tests.support.ward import PEOPLE, expire, rot, visit
from tests.worker.offline.test_site_labels import EYE
from worker.db.tables import Result, Scan
from worker.offline import site_labels

only_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
FOLDER = Path("set")


def exported():
    """The side and the person of each scan in the folder, each of which must have one SEG."""
    files = sorted(FOLDER.glob("*/*/*"))
    sources = [each for each in files if re.fullmatch(r"scan-\d+.dcm", each.name)]
    assert len(files) == 2 * len(sources)
    assert {each.parent for each in files} == set(FOLDER.glob("*/*"))
    return {int(each.stem[5:]): each.parts[1:3] for each in sources}


def test_signed_scans_are_exported_privately_and_nobody_changes_sides(ward, command):
    ward.send(visit("anna", 2020), visit("anna", 2021), visit("bert", 2020), visit("cleo", 2020))
    assert "No scan" in command("export-labels", FOLDER)
    sign(ward, 1)
    command("export-labels", FOLDER, "--test-percent", 100)
    sign(ward, 2, 3)
    command("export-labels", FOLDER, "--test-percent", 0)
    found = exported()
    assert {scan: side for scan, (side, _) in found.items()} == {1: "test", 2: "test", 3: "train"}
    assert site_labels.split(FOLDER) == ([found[3][1]], [found[1][1]])
    assert not any(each.stat().st_mode & 0o077 for each in [FOLDER, *FOLDER.rglob("*")])
    (result,) = ward.rows(Result, scan_id=3, superseded=False)
    (seg,) = FOLDER.glob("train/*/*seg*")
    assert seg.read_bytes() == (ward.settings.data_dir / result.files["seg"]).read_bytes()
    assert [
        (e["scans"], e["detail"]) for e in audit(ward.database, "trail", action=["export"])
    ] == [
        (scans, {"of": "labels", "split": side})
        for scans, side in (([[1, 1]], "test"), ([[3, 3]], "train"), ([[1, 2]], "test"))
    ]

    command("patient", "merge", "--record", 2, "--to-record", 1, "--reason", "One person", "--yes")
    ward.work()
    assert "for training and for testing: 3" in command("export-labels", FOLDER)
    assert exported() == {}


@only_sqlite
def test_a_second_export_drops_what_was_withdrawn_rejected_erased_moved_or_damaged(ward, command):
    scans = [visit("anna", year, faint=True) for year in range(2020, 2025)]
    ward.send(*scans, visit("bert", 2020), visit("cleo", 2020))
    sign(ward, *range(1, 8))
    command("export-labels", FOLDER, "--test-percent", 0)
    before = exported()
    command("withdraw", 5, "--reason", "Wrong eye")
    sign(ward, 4, reject=True, reason="Blurred")
    ward.correct("move", scans[2], to_record=2)
    ward.work()
    ward.mark_delivered()
    command("erase", "--record", 3, "--yes")
    rot(ward, ward.rows(Scan, id=2)[0].path)
    expire(ward, 1)
    assert "damaged or missing" in command("export-labels", FOLDER, exits=1)
    assert exported() == {1: before[1], 3: before[6], 6: before[6]}
    assert len(site_labels.split(FOLDER)[0]) == 2  # although scan 3's header names the other
    assert "retention has deleted" in command("export-labels", "other", exits=1)


@only_sqlite
def test_scans_whose_person_is_unsure_are_left_out(ward, command):
    ward.send(visit("anna", 2020), visit("bert", 2020, PatientID="A"))
    ward.send(visit("cleo", 2020, PatientID=""))
    ward.send(visit("cleo", 2021), visit("bert", 2022, **PEOPLE["cleo"]))
    sign(ward, 1, 2, 3, 4, 5)
    printed = command("export-labels", FOLDER)
    assert (exported(), "in doubt: 4" in printed, "no patient ID" in printed) == ({}, True, True)


@only_sqlite
def test_a_folder_with_other_files_is_left_alone(ward, command):
    (own := FOLDER / "train/p1/scan-1.dcm").parent.mkdir(parents=True)
    own.write_text("Mine")
    with pytest.raises(UserError, match="holds other files"):
        command("export-labels", FOLDER)
    assert own.read_text() == "Mine"


@pytest.mark.parametrize("has_layers", [True, False])
def test_what_a_seg_leaves_blank_is_not_taught_as_background(has_layers):
    (person := FOLDER / f"train/P{'0' * 20}").mkdir(parents=True)
    (FOLDER / site_labels.EXPORT_MARKER).touch()
    labels = np.stack([layer_labels(each, 256) for each in EYE.surfaces]) * np.uint8(has_layers)
    labels[:, 120:125, 60:70] = 1 + SEGMENTS.index(Fluid.IRF)
    labels[1] = labels[:, :, :40] = 0
    save(scan := build_tomogram(EYE.volume), person / "scan.dcm")
    save(build_seg(scan, labels, Eye.RIGHT, "a" * 64), person / "seg.dcm")
    examples = list(site_labels.examples(FOLDER, [person.name]))
    assert [each.index for each in examples] == [0, 2]
    for each in examples:
        assert (each.fluid[:, :40] == AllowedClasses.ANY).all()
        assert (each.lowest[:, :40] - each.highest[:, :40] == 2 * FAR).all()
        assert (each.fluid[120:125, 60:70] == AllowedClasses.IRF).all()
