"""What a person does with the console, in Chromium."""

import re
from base64 import b64decode
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support import peers
from tests.support.builders import photograph, with_frames
from tests.support.console import console
from tests.support.queries import audit
from worker.db.tables import Delivery, Result
from worker.rendering.overlay import read_labels

HOSTILE = "<b>=1+1'"
_PIXELS = """() => new Promise(done => requestAnimationFrame(() => bscan.toBlob(done)))
    .then(blob => blob.bytes()).then(bytes => bytes.toBase64())"""

pytestmark = [
    pytest.mark.parametrize("database_url", ["sqlite"], indirect=True),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture
def tab(small_site):
    """A signed-in page. Any request outside the console, or script error, fails the test."""
    chromium, faults = peers.program("chromium", "chromium"), []
    expect.set_options(timeout=60_000)  # only ends a hung test
    with console(small_site.settings, small_site.database) as web, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=peers.CHROMIUM_OFFLINE)
        page = browser.new_page(base_url=web.url, viewport={"width": 1400, "height": 900})
        page.on("request", lambda it: web.url in it.url or faults.append(it.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        page.clock.install()
        page.goto("/operations")
        page.get_by_label("Access token").fill(web.token(HOSTILE))
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Operations")).to_be_visible()
        yield page
        browser.close()
    assert faults == []


def press(page, key, then):
    with page.expect_navigation(url=re.compile(then)):
        page.keyboard.press(key)


def shown_depths(page, frame, columns):
    """How many screen pixels the overlay colours in each A-scan."""
    expect(page.locator("#shown")).to_have_text(str(frame))
    rgb = np.array(Image.open(BytesIO(b64decode(page.evaluate(_PIXELS)))))[..., :3]
    rgb = rgb[:, np.count_nonzero(rgb.max(2), axis=0) > 0.8 * len(rgb)]  # the B-scan's columns
    depths = (np.ptp(rgb, axis=2) > 10).sum(0)
    return depths[((np.arange(columns) + 0.5) * len(depths) / columns).astype(int)]


def likest_frame(depths, labels):
    """The frame whose coloured labels (ISE is grey) have most nearly these depths."""
    counts = ((labels > 0) & (labels != 6)).sum(1)
    return 1 + np.argmax([np.corrcoef(depths, each)[0, 1] for each in counts])


def test_by_keyboard_log_in_find_a_scan_scroll_its_overlay_and_resend_it(
    tab, small_site, exam, tmp_path
):
    site, page = small_site, tab
    expect(page.get_by_text("No scanner yet")).to_be_visible()
    press(page, "w", "/$")
    expect(page.get_by_text("No scans yet")).to_be_visible()
    wanted = with_frames(exam(PatientName="Müller^Anna", PatientID="M1"), range(12, -1, -1))
    site.send(wanted, photograph())
    page.clock.fast_forward(5000)
    expect(page.locator("[data-row]")).to_have_text(["#2", "#1"])  # with no reload

    page.keyboard.press("/")
    page.keyboard.type("muller, a")
    press(page, "Enter", r"/\?found=")
    expect(page.locator("[data-row]")).to_have_text(["#1"])
    assert "ller" not in page.url + page.title()
    page.keyboard.press("j")
    press(page, "Enter", "/scans/1$")
    center = site.analysis.findings.thickness_um["total"]["center"]
    expect(page.locator(".figures dd").first).to_have_text(f"{center:.1f}µm")
    page.wait_for_function("() => document.querySelector('.maps').naturalWidth > 500")

    seg = site.settings.data_dir / site.rows(Result)[0].files["seg"]
    labels = read_labels(seg, wanted.SOPInstanceUID, 13)
    picture = Image.open(BytesIO(page.request.get("/api/v1/scans/1/overlays/5.png").body()))
    assert np.array_equal(picture.resize(labels.shape[:0:-1], Image.Resampling.NEAREST), labels[4])
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
    assert likest_frame(shown_depths(page, 7, wanted.Columns), labels) == 7
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    assert likest_frame(shown_depths(page, 9, wanted.Columns), labels) == 9
    page.locator("#bscan").hover()
    page.mouse.wheel(0, -100)
    assert likest_frame(shown_depths(page, 8, wanted.Columns), labels) == 8
    page.keyboard.press("o")
    assert not shown_depths(page, 8, wanted.Columns).any()

    site.mark_delivered()
    page.get_by_role("button", name="Resend…").press("Enter")
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    press(page, "Enter", "/scans/1")
    expect(page.get_by_text("Items queued again: 4.")).to_be_visible()
    with peers.storescp(tmp_path / "pacs", site.settings.destinations[0].port):
        site.deliver()
    held = {each.name.split(".", 1)[1] for each in (tmp_path / "pacs").iterdir()}
    assert held == {each.sop_instance_uid for each in site.rows(Delivery, scan_id=1)}
    page.clock.fast_forward(5000)
    expect(page.locator("#timeline")).to_contain_text("Segmentation stored in pacs")
    seen = [
        e["detail"].get("of", e["action"])
        for e in audit(site.database, "trail", scan=[1], user=HOSTILE)
    ]
    seen[3:5] = sorted(seen[3:5])  # the viewer asks for both at once
    assert seen == ["worklist", "worklist", "scan", "pictures", "review", "resend", "scan"]


def test_html_in_a_name_is_escaped_on_every_page(tab, small_site, exam, command):
    site, page = small_site, tab
    keywords = "PatientName PatientID IssuerOfPatientID AccessionNumber ManufacturerModelName"
    cautious = site.analysis.findings.model_copy(update={"cautions": [HOSTILE]})
    site.analysis = replace(site.analysis, findings=cautious)
    site.receive(exam(**dict.fromkeys(keywords.split(), HOSTILE)), calling=HOSTILE)
    site.work()

    def is_text():
        expect(page.locator("main")).to_contain_text(HOSTILE)
        assert page.locator("b").count() == 0

    for path in ("/operations", "/scans/1/patient", "/scans/1", "/"):
        page.goto(path)
        is_text()
    page.get_by_role("searchbox").fill(HOSTILE)
    press(page, "Enter", r"/\?found=")
    expect(page.get_by_role("searchbox")).to_have_value(HOSTILE)
    page.locator("tbody strong").click()
    page.get_by_role("button", name="Withdraw…").click()
    page.get_by_role("textbox", name="Reason").fill(HOSTILE)
    press(page, "Enter", "/scans/1")
    expect(page.locator(".note.fault:visible")).to_have_text(f"Withdrawn. {HOSTILE}")
    assert page.locator(".figures, [data-seg], .maps").count() == 0
    is_text()

    page.goto("/scans/1/patient")
    command("reprocess", 1)
    site.work()
    page.clock.fast_forward(5000)
    expect(page.locator("[data-row]")).to_have_count(1)

    command("token", "revoke", HOSTILE)
    page.wait_for_load_state()
    page.clock.fast_forward(5000)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert HOSTILE not in page.inner_text("body")


def test_a_scan_is_moved_after_a_preview_and_the_move_is_undone(tab, small_site, exam):
    site, page = small_site, tab
    site.send(exam(), exam(PatientID="B", PatientName="Bach^Bert"))

    def confirm(reason):
        page.get_by_role("textbox", name="Reason").fill(reason)
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("main")).to_contain_text("Scans that get new reports: 1")
        before = audit(site.database, "patients")
        page.get_by_role("button", name="Make this change").click()
        page.wait_for_url("**/scans/1/patient")
        assert audit(site.database, "patients") != before
        site.work()

    page.goto("/scans/1")
    page.get_by_role("button", name="Move…").click()
    page.get_by_role("textbox", name="Patient ID").fill("B")
    confirm(HOSTILE)
    expect(page.locator("h1")).to_have_text("Bach, Bert")
    expect(page.locator("main")).to_contain_text(HOSTILE)
    page.reload()
    page.get_by_role("button", name="Undo…").click()
    confirm("It was right")
    assert [each["scans"] for each in audit(site.database, "patients")] == [[1], [2]]
