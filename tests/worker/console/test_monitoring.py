"""Prometheus metrics and alert rules, and the health endpoints."""

import json
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import peers
from tests.support.builders import photograph
from tests.support.console import console
from worker.core.enums import CORE_ROLES
from worker.db.engine import connect
from worker.db.tables import Delivery, Heartbeat

RULES = Path(__file__).parents[3] / "deploy/prometheus/alerts.yml"


def samples(text):
    families = text_string_to_metric_families(text)
    return {(e.name, *e.labels.values()): e.value for each in families for e in each.samples}


def promtool(*arguments, given=None):
    command = [peers.program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_metrics_and_health_need_no_login_and_hold_no_patient_data(small_site, exam):
    site = small_site
    site.send(exam(PatientID="ID4711", PatientName="Zzyzx^Quill", AccessionNumber="ACC0815"))
    site.change(Delivery, delivered_at=datetime.now(UTC))
    site.mark_delivered()
    site.receive(photograph())
    with console(site.settings, site.database) as web:
        text, unready = (web.anonymous().get(path) for path in ("/metrics", "/readyz"))
        with site.database.begin() as session:
            seen = {"host": "h", "pid": 1, "seen_at": datetime.now(UTC)}
            session.add_all(Heartbeat(role=role, **seen) for role in CORE_ROLES)
        assert (unready.status_code, web.anonymous().get("/readyz").status_code) == (503, 200)
    found = samples(text.text)
    assert found.items() >= {
        ("octopacs_received_total",): 2,
        ("octopacs_scans", "delivered"): 1,
        ("octopacs_queue_scans", "routine"): 1,
        ("octopacs_delivery_pending_objects", "pacs"): 1,
        ("octopacs_alarm", "role"): 1,
        ("octopacs_alarm", "failed"): 0,
    }.items()  # fmt: skip
    assert not re.search("ID4711|Zzyzx|ACC0815", text.text)
    assert set(re.findall(r"octopacs_\w+", RULES.read_text())) < {name for name, *_ in found}
    promtool("check", "metrics", given=text.text)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_metrics_and_readiness_report_a_database_that_is_down(configure):
    settings = configure(
        database_url=f"postgresql+psycopg://me:hunter2@127.0.0.1:{peers.free_port()}/x"
    )
    with console(settings, connect(settings.database)) as web:
        client = web.anonymous(headers={"Authorization": "Bearer x"})
        assert samples(client.get("/metrics").text)["octopacs_database_up",] == 0
        answers = [client.get(path) for path in ("/healthz", "/readyz", "/")]
    assert [each.status_code for each in answers] == [200, 503, 503]


def test_each_alert_fires_on_its_fault_and_none_without_one(tmp_path):
    sound_and_faulty = {
        "ConsoleDown": ('up{job="octopacs"}', "1x50", "0x50"),
        "DatabaseDown": ("octopacs_database_up", "1x50", "0x50"),
        "HeldUp": ('octopacs_alarm{name="queue"}', "0x50", "1x50"),
        "NeedsAttention": ('octopacs_alarm{name="failed"}', "0x50", "1x50"),
        "Slow": ('octopacs_turnaround_seconds{statistic="p95"}', "80x50", "1000x50"),
        "SenderQuiet": ('octopacs_sender_quiet{sender="A"}', "0x50", "1x50"),
        "Drift": ("octopacs_drifting_devices", "0x50", "1x50"),
        "TrailShrank": ("octopacs_trail_events_total", "1+1x50", "9x20 5x30"),
    }
    assert re.findall(r"alert: Octopacs(\w+)", RULES.read_text()) == list(sound_and_faulty)

    def case(fault):
        series = [
            {"series": e[0], "values": e[1 + (k == fault)]} for k, e in sound_and_faulty.items()
        ]
        firing = [{"labels": f'{{alertname="Octopacs{fault}"}}', "value": 1}] if fault else []
        asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "30h"}
        return {
            "interval": "1h",
            "input_series": series,
            "promql_expr_test": [asked | {"exp_samples": firing}],
        }

    cases = [case(each) for each in (None, *sound_and_faulty)]
    (file := tmp_path / "cases.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "1h", "tests": cases})
    )
    promtool("test", "rules", file)
