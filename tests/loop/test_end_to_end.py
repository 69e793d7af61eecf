"""From DCMTK's storescu, through `octopacs serve`, into Orthanc."""

import re
from collections import Counter

import numpy as np
import pytest
from pydicom import dcmread
from sqlalchemy import select

from ai.segmentation.result import layer_labels
from dicom_io.writing.tomogram import build_tomogram
from tests.support import peers, reports
from tests.support.builders import photograph, save, tiny_scan, with_frames
from tests.support.command import Service
from worker.db.engine import connect
from worker.db.tables import Measurement
from worker.rendering.overlay import read_labels
from worker.settings.loading import load_settings


@pytest.fixture
def urls(postgres):
    """Settings for PostgreSQL and Redis. Other tests cover SQLite and the embedded broker."""
    with peers.Redis() as redis:
        yield f'database_url = "{postgres()}"\nbroker_url = "{redis.url}"'


def rows(service, table):
    database = connect(load_settings(service.config).database)
    with database.begin() as session:
        found = session.scalars(select(table).order_by(table.id)).all()
    database.kw["bind"].dispose()
    return found


def test_a_scan_is_analyzed_and_its_results_reach_the_pacs(urls, orthanc, phantom, tmp_path):
    cube = with_frames(build_tomogram(phantom.volume), range(24, -1, -1))
    no_spacing = tiny_scan()
    del no_spacing.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    sent = [no_spacing, photograph(), tiny_scan(), cube, cube]
    files = [save(scan, tmp_path / f"{k}.dcm") for k, scan in enumerate(sent)]
    service = Service(tmp_path, orthanc.port, urls)
    with service.running() as process:
        peers.wait_for(lambda: service.logged("Ready: "), "the worker's warm-up")
        assert peers.storescu(service.port, files[0], calling="STRANGER").returncode != 0
        assert peers.storescu(service.port, *files).returncode == 0
        peers.wait_for(lambda: service.logged("pdf stored"), "the last object")
        scans = service.finished_scans()
    assert process.returncode == 0
    assert [scan["state"] for scan in scans] == ["failed", "skipped", "analyzed", "analyzed"]
    assert {scan["delivery"]["state"] for scan in scans} == {"delivered"}
    assert "Pixel Spacing" in scans[0]["reason"]
    assert "failed quality" in scans[2]["reason"]

    held = {path: dcmread(path) for path in orthanc.download_all(tmp_path / "held")}
    kinds = Counter(each.Modality for each in held.values())
    assert kinds == {"OPT": 3, "OP": 1, "SEG": 1, "SR": 2, "DOC": 2}
    study = {d.Modality: p for p, d in held.items() if d.StudyInstanceUID == cube.StudyInstanceUID}
    assert held[study["OPT"]].PixelData == cube.PixelData
    assert [peers.validator_errors(study[kind]) for kind in ("SEG", "SR", "DOC")] == [[], [], []]

    labels = read_labels(study["SEG"], cube.SOPInstanceUID, 25)
    drawn = np.stack([layer_labels(each, cube.Rows) for each in phantom.surfaces[::-1]])
    assert (labels == drawn)[drawn > 0].mean() > 0.85

    result = service.audit("results")[-1]
    expected = reports.expected_numbers(result, with_score=True)
    assert reports.numbers(study["SR"]) == expected
    assert sorted(row.value for row in rows(service, Measurement)) == sorted(expected.values())
    assert result["patient"]["id"] == "PHANTOM"

    assert not re.search("phantom|traceback", service.log.read_text(), re.IGNORECASE)
    assert not any(path.stat().st_mode & 0o077 for path in service.data.rglob("*"))
