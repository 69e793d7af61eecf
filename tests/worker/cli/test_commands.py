"""The `octopacs` command, its logging and its wheel, each run in a subprocess."""

import json
import re
import shlex
import socket
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import pytest
from pydicom import dcmread

from ai.core.anatomy import Eye
from ai.core.errors import UserError
from dicom_io.writing.tomogram import build_tomogram
from tests.support import peers, reports
from tests.support.builders import (
    on_localizer,
    photograph,
    save,
    with_frames,
    with_localizer,
    without_patient_geometry,
)
from tests.support.command import Service, octopacs
from tests.support.data_sets import write_vol
from worker.core.enums import Role
from worker.rendering.overlay import read_labels
from worker.service.serve import prepare
from worker.settings.loading import load_settings
from worker.storage.spool import Spool

ROOT = Path(__file__).parents[3]


def test_analyze_gives_both_eyes_the_same_numbers_and_goes_on_after_a_failure(phantom, tmp_path):
    (tmp_path / "in").mkdir()
    right = build_tomogram(phantom.volume)
    left = with_frames(build_tomogram(replace(phantom.volume, eye=Eye.LEFT)), range(24, -1, -1))
    left.StudyDate = right.StudyDate
    for each in (right, left):
        each.SpecificCharacterSet, each.PatientName = "ISO_IR 192", "山田^$x_$"
    (tmp_path / "in/a.dcm").write_bytes(b"not DICOM")
    (tmp_path / "in/notes.txt").write_text("passed over")
    for name, scan in {"b.dcm": right, "c": left, "d.dcm": photograph()}.items():
        save(scan, tmp_path / "in" / name)

    done = octopacs("analyze", "in", "--out", "out", "--json")
    records = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (1, "")
    assert [each["outcome"] for each in records] == ["failed", "analyzed", "analyzed", "skipped"]
    bad, first, second, _ = records
    assert (bad["thickness_um"], bad["fluid_nl"], bad["ms"]["score"]) == (None, None, None)
    assert (first["eye"], second["eye"]) == ("R", "L")
    assert (first["thickness_um"], first["ms"]) == (second["thickness_um"], second["ms"])
    labels = read_labels(first["files"]["seg"], right.SOPInstanceUID, 25)
    turned = read_labels(second["files"]["seg"], left.SOPInstanceUID, 25)
    assert np.array_equal(labels, turned[::-1, :, ::-1])
    expected = reports.expected_numbers(first, with_score=False)
    assert reports.numbers(first["files"]["sr"]) == expected
    assert first["inter_eye"] == second["inter_eye"]
    assert (first["inter_eye"]["verdict"], first["inter_eye"]["difference_um"]) == (
        "below_threshold",
        0,
    )
    assert "equally thick" in reports.texts(dcmread(first["files"]["comparison"]))
    assert Path(second["files"]["page"]).read_bytes().startswith(b"%PDF")


def test_analyze_reads_a_vol_file_and_a_localizer_and_writes_the_chosen_objects(
    small_cube, tmp_path
):
    raster, bscans = small_cube.raster, small_cube.bscans
    write_vol(tmp_path / "in/a.VOL", bscans, raster.axial_mm, raster.lateral_mm, raster.between_mm)
    cube = on_localizer(build_tomogram(small_cube))
    photo = with_localizer(without_patient_geometry(cube), aspect=2)
    save(cube, tmp_path / "in/b")
    save(photo, tmp_path / "in/c")
    (tmp_path / "in/d.vol").write_text("cut")

    done = octopacs("analyze", "in", "--out", "out", "--json", "--objects", "SEG, sc")
    vol, dicom, *others = json.loads(done.stdout)
    assert [each["outcome"] for each in others] == ["skipped", "failed"]
    assert vol["thickness_um"]["total"]["center"] > 200
    assert vol["thickness_um"]["total"] == pytest.approx(dicom["thickness_um"]["total"], abs=1)
    assert (list(vol["files"]), list(dicom["files"])) == (["source", "seg", "sc"], ["seg", "sc"])
    source = dcmread(vol["files"]["source"])
    assert read_labels(vol["files"]["seg"], source.SOPInstanceUID, 13).any()


def test_segment_takes_a_line_scan_without_eye_or_geometry(phantom, tmp_path):
    line = without_patient_geometry(with_frames(build_tomogram(phantom.volume), [12]))
    del line.ImageLaterality
    line.Manufacturer = "Carl Zeiss Meditec"
    done = octopacs("segment", save(line, tmp_path / "line.dcm"), "--out", "out")
    assert done.returncode == 0, done.stderr
    (seg,) = (tmp_path / "out").iterdir()
    top = (read_labels(seg, line.SOPInstanceUID, 1)[0] > 0).argmax(0)
    assert np.abs(top - phantom.surfaces[12, 0]).mean() < 1.5
    assert "not validated for this make of device (Carl Zeiss" in dcmread(seg).ImageComments
    assert peers.validator_errors(seg) == []


def test_the_demo_runs_end_to_end_and_ignores_a_real_installation(phantom, tmp_path, monkeypatch):
    monkeypatch.setenv("OCTOPACS_DATA_DIR", str(tmp_path / "real"))
    done = octopacs("demo")
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("synthetic", "Research score", "annulus", "delivered", "Overlay picture"):
        assert words in done.stdout
    (run,) = (tmp_path / "octopacs-demo").iterdir()
    assert {dcmread(f).Modality for f in (run / "pacs").iterdir()} == {"OPT", "SEG", "SR", "DOC"}
    assert (run / "overlay-1.png").read_bytes().startswith(b"\x89PNG")
    assert not (tmp_path / "real").exists()
    start, address, token = re.findall(r"^  (?:Start|Open|Sign in)  +(.+)", done.stdout, re.M)
    monkeypatch.delenv("OCTOPACS_DATA_DIR")
    with peers.running([*shlex.split(start), "--role", "console"], httpx.URL(address).port):
        signed = {"Authorization": f"Bearer {token}"}
        assert (
            "Key numbers"
            in httpx.get(f"{address}scans/1", headers=signed, trust_env=False, timeout=60).text
        )


def test_init_never_overwrites_and_doctor_checks_its_settings(tmp_path):
    assert octopacs("init").returncode == 0
    assert octopacs("init").stderr == "octopacs.toml exists already, and was left as it is.\n"
    with (tmp_path / "octopacs.toml").open("a") as file:
        port = peers.free_port()
        file.write(f'[[destinations]]\nname="a"\nae_title="PACS"\nhost="127.0.0.1"\nport={port}')
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCTOPACS_LISTENER__PORT", str(peers.free_port()))
        patch.setenv("OCTOPACS_CONSOLE__PORT", str(peers.free_port()))
        patch.setenv("OCTOPACS_LISTENER__MIN_FREE_MB", "0")
        down = octopacs("doctor")
        with peers.storescp(tmp_path / "pacs", port):
            up = octopacs("doctor")
    (failure,) = (line for line in down.stdout.splitlines() if line.startswith("FAIL"))
    assert "cannot be reached" in failure
    assert (down.returncode, down.stderr, up.returncode) == (1, "", 0)


@pytest.mark.parametrize("fault", ["key", "port", "broker", "file"])
def test_serve_reports_a_startup_error_in_one_line(tmp_path, fault):
    top = {"key": "colour = 1", "broker": f'broker_url = "redis://127.0.0.1:{peers.free_port()}"'}
    service = Service(tmp_path, peers.free_port(), top.get(fault, ""))
    with socket.create_server(("127.0.0.1", service.port if fault == "port" else 0)):
        done = octopacs("--config", "missing.toml" if fault == "file" else service.config, "serve")
    assert done.returncode == 1
    (sentence,) = done.stderr.splitlines()
    assert {"key": "colour", "port": "in use", "broker": "broker", "file": "missing"}[
        fault
    ] in sentence


def test_a_second_serve_names_the_running_listener_and_not_its_port(tmp_path):
    settings = load_settings(Service(tmp_path, peers.free_port()).config)
    (running := Spool(settings.data_dir)).become_listener()
    with (
        socket.create_server(("127.0.0.1", settings.listener.port)),
        pytest.raises(UserError, match="already running"),
    ):
        prepare(settings, [Role.LISTENER])
    running._lock.close()


def test_a_worker_does_not_start_on_an_unusable_reference(tmp_path):
    service = Service(tmp_path, peers.free_port(), 'models = {reference = "."}')
    with pytest.raises(UserError, match="not a model folder"):
        prepare(load_settings(service.config), [Role.WORKER])


def test_a_logged_traceback_holds_no_patient_data():
    script = """
import logging, pydicom, worker.core.logs
worker.core.logs.set_up_logging()
name = "Doe" + "^Jane"
pydicom.Dataset().StudyDate = name
try:
    int(name)
except ValueError:
    logging.getLogger("worker").exception("Failed")
"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ValueError" in log
    assert "Doe" not in log


def test_uncaught_errors_and_warnings_print_no_patient_data():
    script = """
import threading, warnings, worker.core.logs
worker.core.logs.set_up_logging()
worker.core.logs.redact_uncaught_errors()
name = "Doe" + "^Jane"
warnings.warn(name)
(thread := threading.Thread(target=int, args=[name])).start()
thread.join()
raise KeyError(name)
"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert re.findall("UserWarning|ValueError|KeyError$|Doe", log, re.M) == [
        "UserWarning",
        "ValueError",
        "KeyError",
    ]


def test_the_wheel_holds_the_models_the_migrations_and_the_recipes(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert set(wheel.namelist()) >= {
            "ai/models/shipped/classifier.npz",
            "ai/models/shipped/segmenter/weights.safetensors",
            "ai/training/recipes/base.toml",
            "migrations/versions/0001_first_tables.py",
            "worker/console/static/console.js",
            "worker/console/templates/scan.html",
            "worker/octopacs.example.toml",
        }
