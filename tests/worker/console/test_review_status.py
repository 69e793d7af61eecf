"""How the pages follow a result's review, and how the console prepares the next one."""

import re

import pytest

from tests.support.console import console
from tests.support.peers import wait_for
from tests.support.queries import audit
from tests.support.signing import sign
from tests.support.ward import visit
from worker.console import scan_files
from worker.db.tables import Result, Scan

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_the_pages_follow_a_result_from_held_to_signed_mended_and_rejected(ward):
    ward.receive(visit("anna", 2020))
    ward.change(Scan, review="required")
    ward.work()
    ward.mark_delivered()
    with console(ward.settings, ward.database) as web:
        client = web.api_client("bob", "reader")

        def pills(path="/"):
            return re.findall(r'class="pill[^>]*>([^<]+)', client.get(path).text)

        assert pills() == pills("/?show=in_progress") == ["Analysed", "Held for review"]
        assert pills("/scans/1")[:3] == ["Analysed", "Not signed", "Held for review"]
        page = client.get("/scans/1").text
        assert all(e in page for e in ('href="/review"', 'href="/scans/1/review"', "unreviewed"))

        sign(ward, 1)
        ward.mark_delivered()
        assert pills() == pills("/scans/1")[:3] == ["Analysed", "Signed", "Delivered"]
        for path in ("/", "/scans/1", "/scans/1/patient"):
            assert "unreviewed" not in client.get(path).text
        assert "Checked and signed by rita" in client.get("/scans/1").text

        result = ward.rows(Result, superseded=False)[0]
        result.findings["quality"]["accepted"] = ["blink"]
        result.findings["review"]["changes"] = ["moved the ILM in frame 3"]
        ward.change(Result, Result.id == result.id, findings=result.findings)
        assert pills() == ["Accepted", "Signed", "Mended", "Delivered"]
        assert "Quality accepted by a reviewer." in client.get("/scans/1").text

        sign(ward, 1, reject=True, reason="Out of focus")
        assert pills()[:2] == ["Rejected", "Signed"]
        assert pills("/?show=needs_attention") == []


def test_the_next_scan_to_review_is_decoded_ahead_without_counting_as_viewed(ward):
    ward.send(visit("anna", 2020), visit("anna", 2021))
    source = ward.settings.data_dir / ward.rows(Scan, id=2)[0].path
    with console(ward.settings, ward.database) as web:
        client = web.api_client("bob", "reviewer")
        assert client.get("/api/v1/scans/1/review").json()["next_scan"] == 2
        wait_for(lambda: scan_files._PIXELS._find(source), "the next scan's B-scans")
        assert audit(ward.database, "trail", action=["view"], scan=[2]) == []
