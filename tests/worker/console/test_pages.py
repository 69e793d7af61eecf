"""The console's pages, API routes and trend charts, without a browser."""

import csv
import re
from datetime import UTC, date, datetime, timedelta

import pytest

from benchmarks.archive import fill
from dicom_io.reading.acquisition import read_acquisition
from tests.support.builders import noise_volume, photograph, tiny_scan
from tests.support.console import console
from tests.support.findings import measured
from tests.support.ward import visit as ward_visit
from worker.audit.queries import AUDIT_QUERIES
from worker.console.app import API
from worker.console.caching import STATIC_URL
from worker.console.charts import build_charts
from worker.db.tables import Delivery, Result, Scan
from worker.patients.stored_history import StoredResult
from worker.pipeline.history import History
from worker.storage.retention import Retention
from worker.storage.spool import Spool


@pytest.fixture
def client(small_site):
    with console(small_site.settings, small_site.database) as web:
        yield web.api_client()


def test_the_worklist_pages_searches_and_finds_what_needs_attention(small_site, request):
    site = small_site
    fill(site.settings.database, 120)
    client = request.getfixturevalue("client")
    site.change(Scan, Scan.id == 5, state="failed")
    site.change(Scan, Scan.id.in_([6, 120]), state="queued")
    site.change(Delivery, Delivery.scan_id == 7, state="pending", error="It is down.")

    def found(**wanted):
        listed = client.get(f"{API}/worklist", params=wanted).json()
        return [each["scan"] for each in listed["lines"]], listed["older"]

    assert found() == (list(range(120, 70, -1)), 71)
    assert found(before=51) == (list(range(50, 0, -1)), None)
    assert (found(show="needs_attention")[0], found(show="in_progress")[0]) == (
        [7, 6, 5],
        [120, 7, 6],
    )
    for search, expected in {
        "p2": [66, 65, 6, 5], " A2 ": [6, 5], "FAMILY2 Gi": [66, 65, 6, 5], "#9": [9], "9": [],
        "%": [], "#" + "9" * 30: [],
    }.items():  # fmt: skip
        assert found(search=search)[0] == expected, search
    for path in ("/?found=é", "/?show=skipped&before=3", "/operations"):
        assert client.get(path).is_success


def test_pages_and_api_routes_respond_correctly_in_every_scan_state(
    small_site, exam, client, configure
):
    site = small_site
    site.set_findings(gcipl=80.0)
    del (unreadable := tiny_scan(PatientID="")).ImageLaterality
    site.send(exam("R", PatientID="=1+1"), exam("L", PatientID="=1+1"), photograph(), unreadable)
    site.deliver()
    site.receive(exam())

    def status(*paths):
        return [client.get(path.replace("~", f"{API}/scans")).status_code for path in paths]

    assert status(*(f"{place}/{k}" for k in range(1, 6) for place in ("/scans", "~"))) == [200] * 10
    assert status("/scans/1/patient", "/scans/5/patient", "~/4/frames/12.png") == [200] * 3
    missing = ["/scans/6", "/scans/4/patient", "~/1/frames/14.png", "~/3/frames/1.png"]
    missing += ["~/4/overlays/1.png", "~/3/maps.png", "~/3/report.pdf", f"{STATIC_URL}/../app.py"]
    assert status(*missing) == [404] * len(missing)
    assert status("/scans/0", f"/scans/{1 << 63}", f"{API}/audit/scans?colour=1") == [422] * 3
    assert status(f"{API}/audit/scans?patient=%00", f"{API}/audit/history") == [422] * 2
    assert client.get(f"{API}/scans/2/report.pdf").content.strip() == b"R L"
    assert client.get(f"{API}/scans/1").json()["fellow_scan"] == 2
    for each in AUDIT_QUERIES:
        wanted = {"patient": "=1+1"} if each.name == "history" else {}
        as_json = client.get(f"{API}/audit/{each.name}", params=wanted | {"limit": 2}).json()
        as_csv = client.get(
            f"{API}/audit/{each.name}", params=wanted | {"limit": 2, "format": "csv"}
        )
        _, *rows = csv.reader(as_csv.text.splitlines())
        assert len(rows) == len(as_json) <= 2
        assert "=1+1" not in [cell for row in rows for cell in row]

    assert client.post(f"{API}/scans/1/resend", json={"to": "x"}).status_code == 400
    assert client.post(f"{API}/scans/1/withdraw", json={"reason": " "}).status_code == 422
    assert client.post("/scans/1/withdraw", data={"reason": " "}).status_code == 422
    assert client.post(f"{API}/scans/1/retry").json() == {"scans": 0, "objects": 4}
    site.mark_delivered()
    done = client.post(f"{API}/scans/1/withdraw", json={"reason": "Wrong eye"}).json()
    assert (len(done["taken_back"]), done["analyzed_again"]) == (7, [2])
    assert status("~/1/frames/1.png", "~/1/overlays/1.png", "~/1/report.pdf") == [200, 404, 404]
    assert client.post(f"{API}/scans/1/withdraw", json={"reason": "Again"}).status_code == 409
    site.work()
    for name in site.rows(Result, scan_id=2)[-1].files.values():
        (file := site.settings.data_dir / name).write_bytes(
            file.read_bytes()[: file.stat().st_size // 2]
        )
    damaged = ["~/2/frames/1.png", "~/2/overlays/1.png", "~/2/maps.png", "~/2/report.pdf"]
    assert status(*damaged) == [200, 404, 404, 404]
    site.mark_delivered()
    site.change(Scan, received_at=datetime.now(UTC) - timedelta(days=9))
    retention = Retention(
        configure(retention={"keep_days": 1}), site.database, Spool(site.settings.data_dir)
    )
    while retention.delete_next():
        pass
    assert re.search(r"files were deleted.*80\.0", client.get("/scans/2").text, re.DOTALL)
    assert status("~/1/frames/1.png", "~/2/maps.png") == [404, 404]


def test_a_chart_line_joins_only_comparable_results():
    def visit(year, gcipl, eye="R", serial="1", **found):
        scan = tiny_scan(StudyDate=f"{year}0601", DeviceSerialNumber=serial, ImageLaterality=eye)
        acquisition = read_acquisition(scan, noise_volume())
        return StoredResult(acquisition, measured(eye, gcipl, **found), year, year)

    scans = [
        visit(2021, 79), visit(2020, 80), visit(2020, 90, "L"), visit(2022, 99, irf=50),
        visit(2023, 70), visit(2024, 66), visit(2025, 65), visit(2026, 60, serial="2"),
        visit(2027, 61, segmenter="new"),
    ]  # fmt: skip
    gcipl, center, _ = build_charts(History(scans, [("R", date(2023, 5, 1))]))
    lines = [[point.value for point in each.points] for each in gcipl.series]
    assert lines == [[90], [80, 79], [70], [66, 65], [60], [61]]
    assert [len(each.points) for each in center.series] == [1, 6, 1, 1]
    assert (gcipl.ticks[0] <= 60, gcipl.ticks[-1] >= 90, gcipl.y(90) < gcipl.y(60)) == (True,) * 3


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_patient_page_agrees_with_its_chart_and_keeps_two_people_apart(ward, command):
    ward.send(ward_visit("anna", 2022), ward_visit("anna", 2024), ward_visit("anna", 2020))
    ward.send(ward_visit("anna", 2023, PatientName="Abel^Berta", faint=True))
    with console(ward.settings, ward.database) as web:
        client = web.api_client()
        page = client.get("/scans/1/patient").text
        assert "-4.0 µm since 2020-01-05" in page
        assert re.findall(r'id="scan-(\d)"', page) == ["2", "1", "3"]
        assert "Identity in doubt" in page
        assert "Abel, Berta" in page
        command("optic-neuritis", "--record", 1, "--eye", "R", "--onset", "2021-01-01")
        page = client.get("/scans/1/patient").text
        assert ("since 2020" in page, "After optic neuritis on 2021" in page) == (False, True)
        wanted = {"kind": "merge", "record": 2, "to_record": 1, "reason": "Her second name"}
        preview = client.post("/api/v1/corrections?preview=true", json=wanted).json()
        assert (preview["correction"], ward.alarms()) == (None, {"identity"})
        assert client.post("/api/v1/corrections", json=wanted).json() == preview | {"correction": 1}
        assert client.post("/api/v1/corrections", json=wanted).status_code == 400
        assert client.post("/api/v1/corrections/1/undo", json={"reason": "x"}).is_success
        assert ward.alarms() == {"identity"}
