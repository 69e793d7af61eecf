"""`status` and `doctor`."""

import os
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import torch

from ai.core.errors import UserError
from dicom_io.network.callers import Caller
from tests.support import peers
from tests.support.builders import photograph
from tests.support.certificates import as_settings
from worker.audit.ledger_counts import Ledger, read_ledger
from worker.cli.options import settings_from
from worker.core.enums import Role
from worker.db.tables import Delivery, Heartbeat, Result, Scan
from worker.health import alarms, doctor, heartbeats
from worker.receiving.refusals import RefusalRecorder

EARLIER = datetime.now(UTC) - timedelta(hours=1)


def all_alive(site):
    with site.database.begin() as session:
        beats = ({"role": role, "host": "elsewhere", "pid": 1} for role in Role)
        session.add_all(Heartbeat(**each, seen_at=datetime.now(UTC)) for each in beats)


def test_the_ledger_counts_each_scan_once_and_a_missing_result_unbalances_it(small_site, exam):
    def ledger():
        with small_site.database.begin() as session:
            return read_ledger(session)

    small_site.send(exam(), *(photograph() for _ in range(4)))
    small_site.mark_delivered()
    small_site.receive(photograph())
    small_site.change(Delivery, Delivery.scan_id == 2, state="failed")
    small_site.change(Delivery, Delivery.scan_id == 3, state="unconfirmed")
    small_site.change(Scan, Scan.id == 4, state="failed")
    assert ledger() == Ledger(received=6, delivered=1, failed=2, skipped=1, pending=2)
    assert ledger().balances
    small_site.change(Delivery, Delivery.kind == "sr", state="canceled")
    assert (ledger().delivered, ledger().skipped) == (0, 2)
    small_site.change(Result, superseded=True)
    assert not ledger().balances


def test_status_raises_each_alarm_and_is_silent_without_one(small_site, command):
    site = small_site
    site.receive(photograph())
    assert "No worker is running" in command("status", exits=1)
    all_alive(site)
    assert "1 received, 0 delivered, 0 failed, 0 skipped, 1 pending" in command("status")
    command("status", "--role", "worker", exits=1)
    heartbeats.beat(site.database, Role.WORKER)
    command("status", "--role", "worker")
    site.receive(photograph())
    site.deliver()
    site.change(Scan, received_at=EARLIER)
    site.change(Scan, Scan.id == 2, state="failed", reason="It is bad.")
    site.change(Delivery, queued_at=EARLIER)
    site.change(Delivery, Delivery.scan_id == 2, destination="gone")
    (refusals := RefusalRecorder(site.database)).note(Caller("X", "192.0.2.1"), "Unknown.", None)
    refusals.record()
    output = command("status", exits=1)
    assert re.findall(r"ALARM (\w+)", output) == [
        "queue",
        "failed",
        "delivery",
        "delivery",
        "refusals",
    ]
    assert ("cannot be reached" in output, "'gone', which the settings lack" in output) == (
        True,
        True,
    )


def test_the_manual_says_what_to_do_about_each_alarm():
    raised = set(re.findall(r'Alarm\(\s*"(\w+)"', Path(alarms.__file__).read_text()))
    manual = (Path(__file__).parents[3] / "docs/operations.md").read_text()
    assert raised == set(alarms.ALARM_NAMES)
    assert (
        set(re.findall(r"^\| `(\w+)` \|", manual.split("## Alarms")[1].split("\n## ")[0], re.M))
        == raised
    )


def test_doctor_says_how_to_fix_each_fault(
    configure, database_url, authority, monkeypatch, tmp_path
):
    monkeypatch.setattr(doctor, "_NVIDIA_DRIVER", tmp_path)
    monkeypatch.setattr(doctor, "_models", lambda _: "")  # slow, and tested with `init`
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pacs = {"name": "pacs", "ae_title": "PACS", "host": "127.0.0.1", "port": peers.free_port()}
    settings = configure(
        listener={"port": peers.free_port(), "min_free_mb": 1 << 40},
        tls=as_settings(authority.issue("ending", days=9)),
        senders=[{"ae_title": "DEVICE", "host": "192.0.2.10"}],
        destinations=[
            pacs | {"commitment": True},
            {"name": "web", "url": f"http://127.0.0.1:{peers.free_port()}"},
            {"name": "locked", "url": "http://127.0.0.1", "token_file": tmp_path / "missing"},
        ],
    )
    with peers.storescp(tmp_path / "pacs", pacs["port"]):
        failed = {each.name: each.detail for each in doctor.run_checks(settings) if not each.passed}
    advice = {
        "data folder": "make room",
        "GPU": "but torch",
        "certificates": "renew it",
        "sender DEVICE": "set the listener's host",
        "destination pacs": "does not accept Storage Commitment",
        "destination web": "check that it is running",
        "destination locked": "Cannot read the secret",
    } | ({"database": "turn PostgreSQL's fsync on"} if "postgres" in database_url else {})
    assert failed.keys() == advice.keys()
    assert [name for name, words in advice.items() if words not in failed[name]] == []


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_doctor_explains_a_gpu_without_kernels_and_the_models_fall_back_to_cpu(
    service_settings, monkeypatch
):
    def no_kernels(module, *targets, **options):
        if torch.device("cuda") in targets:
            raise RuntimeError("CUDA error: no kernel image is available")
        return move(module, *targets, **options)

    move = torch.nn.Module.to
    monkeypatch.setattr(torch.nn.Module, "to", no_kernels)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    checks = {each.name: each for each in doctor.run_checks(service_settings)}
    assert "running on cpu" in checks["models"].detail
    assert not checks["GPU"].passed
    assert "no kernel image" in checks["GPU"].detail


def test_a_cpu_runtime_hides_the_gpu_from_training_and_fitting(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    settings_from(None)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    monkeypatch.setenv("OCTOPACS_MODELS__RUNTIME", "cpu float32")
    settings_from(None)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_root_is_refused_when_another_user_owns_the_data_folder(
    command, monkeypatch, service_settings
):
    service_settings.data_dir.mkdir()
    if os.geteuid() == 0:
        shutil.chown(service_settings.data_dir, "nobody")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(UserError, match="not as root"):
        command("withdraw", 1, "--reason", "x")
