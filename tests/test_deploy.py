"""What can be checked of deploy/ without a container engine or a running systemd."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.command import OCTOPACS
from tests.support.peers import program
from worker.core.enums import Role
from worker.settings.loading import load_settings

ROOT = Path(__file__).parents[1]


@pytest.fixture
def deploy(tmp_path):
    ignored = shutil.ignore_patterns("secrets", "settings", ".env")
    return shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=ignored)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_compose_runs_each_role_locked_down_with_settings_that_load(deploy, monkeypatch):
    run(deploy / "prepare", "trial")
    secrets = {each.name: each.read_text() for each in (deploy / "secrets").glob("*_password")}
    run(deploy / "prepare")
    assert secrets == {name: (deploy / "secrets" / name).read_text() for name in secrets}
    assert len({each for each in secrets.values() if len(each) == 48}) == 3
    compose = program("docker-compose", "docker-compose-v2")
    text = run(compose, "--profile", "*", "config", "--format", "json", cwd=deploy)
    assert not any(each in text for each in secrets.values())
    services = json.loads(text)["services"]
    for each in services.values():
        assert (each["read_only"], each["cap_drop"]) == (True, ["ALL"])
        assert each["healthcheck"]["test"]
        assert {port["host_ip"] for port in each.get("ports", [])} <= {"127.0.0.1"}
    for name, role in [*zip(Role, Role, strict=True), ("gpu-worker", Role.WORKER)]:
        assert services[name]["command"][-1] == services[name]["healthcheck"]["test"][-1] == role
    for name, value in services["console"]["environment"].items():
        monkeypatch.setenv(name, value.replace("/run/secrets", str(deploy / "secrets")))
    settings = load_settings(deploy / "settings/octopacs.toml")
    assert settings.database.password == secrets["database_password"]
    assert secrets["broker_password"] in settings.broker
    assert (settings.listener.host, bool(settings.console.tls())) == ("0.0.0.0", True)


def test_the_systemd_units_are_valid_and_hardened(deploy):
    analyze, units = program("systemd-analyze", "systemd"), deploy / "systemd"
    for unit in units.glob("*.service"):
        unit.write_text(unit.read_text().replace("/opt/octopacs/bin/octopacs", str(OCTOPACS)))
    services = [
        "octopacs-role@listener.service",
        "octopacs-gpu@0.service",
        "octopacs-backup.service",
    ]
    found = os.environ | {"SYSTEMD_UNIT_PATH": f"{units}:"}
    run(analyze, "verify", *services, "octopacs.target", "octopacs-backup.timer", env=found)
    for name in services:
        report = run(analyze, "security", "--offline=true", units / name, env=found)
        assert float(re.search(r"exposure level for .*: ([\d.]+)", report)[1]) <= 2.5
