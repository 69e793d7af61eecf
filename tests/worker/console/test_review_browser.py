"""What a reviewer does in a browser. REVIEW_SCAN=cube.dcm runs the first test on a real eye."""

from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from pydicom import dcmread

from ai.core.anatomy import BM, IPL_INL, RNFL_GCL, Eye
from dicom_io.writing.tomogram import build_tomogram
from tests.support import browsers
from tests.support.builders import on_localizer, with_localizer
from tests.support.console import console
from tests.support.reviewing import (
    checked_correction,
    eye_to_review,
    mend_and_sign,
    reviewing_site,
)
from worker.db.tables import Result

HOSTILE = "<b>=1+1'"

pytestmark = [
    pytest.mark.parametrize("database_url", ["sqlite"], indirect=True),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture
def site(service_settings, database, analyzer, stub_pages):
    return reviewing_site(service_settings, database, analyzer)


@pytest.fixture
def web(site):
    with console(site.settings, site.database) as web:
        yield web


@pytest.fixture
def open_review(web):
    """A function that signs a reviewer in, in a window of their own, and opens a scan."""

    def open_review(scan=1, name="Dr Reed", role="reviewer"):
        (browser := new_window()).sign_in(web, name, role)
        browser.open(f"/scans/{scan}/review")
        browser.wait_for_viewer()
        return browser

    with browsers.chromium(web) as new_window:
        yield open_review


class SavedDraft:
    """Scan 1's draft as the server has it, once the page has saved it."""

    def __init__(self, browser):
        expect(browser.page.locator("#saved")).to_have_text("Draft saved")
        state = browser.page.request.get("/api/v1/scans/1/review").json()
        self.edits, self.numbers, self.layout = state["edits"], state["numbers"], state["layout"]
        rows = browser.page.request.get("/api/v1/scans/1/review/surfaces").body()
        self.automatic = np.frombuffer(rows, "<f4").reshape(self.layout["frames"], 8, -1)
        self.surfaces = self.automatic.copy()
        for patch in self.edits["surfaces"]:
            columns = slice(patch["start"], patch["start"] + len(patch["rows"]))
            self.surfaces[patch["frame"] - 1, patch["surface"], columns] = patch["rows"]

    def moved(self, surface):
        """The most that a surface has moved in each frame, in rows."""
        return abs(self.surfaces - self.automatic)[:, surface].max(1)


def press(browser, keys):
    for key in keys.split():
        browser.page.keyboard.press(key)


def go_to(browser, frame):
    browser.page.get_by_label("Frame", exact=True).fill(str(frame))
    expect(browser.page.locator("#shown")).to_have_text(str(frame))


@pytest.mark.parametrize("launch", [browsers.chromium, browsers.firefox])
def test_a_surface_is_mended_the_grid_moved_and_the_result_signed(launch, site, web, small_cube):
    site.send(cube := eye_to_review(small_cube))
    assert site.pending("seg") == []
    with launch(web) as new_window:
        mended = mend_and_sign(new_window(), web)
    site.work()

    checked_correction(site, cube, mended)
    new = site.rows(Result)[-1]
    assert mended.edits.center.frame == mended.frame
    assert mended.edits.center.column / cube.Columns == pytest.approx(0.45, abs=0.03)
    assert new.findings["thickness_um"] == mended.numbers["thickness_um"]
    assert dcmread(site.settings.data_dir / new.files["sr"]).VerificationFlag == "VERIFIED"


def test_each_tool_works_and_the_draft_survives_a_reload(site, open_review, exam):
    site.send(exam())
    browser = open_review()
    press(browser, "f 2" + " PageDown" * 6)
    draft = SavedDraft(browser)
    assert draft.moved(RNFL_GCL).tolist() == pytest.approx([0] * 6 + [30] + [0] * 6, abs=0.1)
    assert draft.moved(IPL_INL)[6] > 5
    assert (np.diff(draft.surfaces, axis=1) >= 0).all()

    press(browser, ". .")  # carries the change that was just made
    assert SavedDraft(browser).moved(RNFL_GCL)[3:10].tolist() == pytest.approx(
        [0, 7.5, 22.5, 30, 22.5, 7.5, 0], abs=0.1
    )
    press(browser, "z")
    assert SavedDraft(browser).edits["surfaces"] == []
    press(browser, "y")
    assert SavedDraft(browser).moved(RNFL_GCL)[5] > 20

    press(browser, "z , , 8 PageDown PageDown PageDown")
    assert SavedDraft(browser).moved(BM)[6] == pytest.approx(15, abs=0.1)
    press(browser, "i")
    assert 0 < SavedDraft(browser).moved(BM)[6] < 2

    for frame in (2, 5):
        go_to(browser, frame)
        press(browser, "PageDown PageDown")
    press(browser, "j")
    assert SavedDraft(browser).moved(BM)[:6].tolist() == pytest.approx(
        [0, 10, 10, 10, 10, 0], abs=2
    )

    press(browser, "f")
    expect(browser.page.locator("#shown")).to_have_text("7")
    press(browser, "d Enter")
    painted = SavedDraft(browser).numbers["fluid_nl"]["IRF"]
    press(browser, "e [ [ Enter")
    assert 0 < SavedDraft(browser).numbers["fluid_nl"]["IRF"] < painted
    press(browser, "g Shift+ArrowRight Enter End x")
    before = SavedDraft(browser)
    assert (before.edits["excluded"], before.edits["center"]["frame"]) == ([13], 7)

    go_to(browser, 9)
    press(browser, "1")
    browser.painted()
    start, end = (browser.point_in("#bscan", across, 0.2) for across in (0.4, 0.6))
    browser.drag(start, (start[0] + 20, start[1]), end)  # a trace, which is level
    traced = [browser.find_ilm(across)[1] for across in (0.41, 0.5, 0.59)]
    assert traced == pytest.approx([start[1]] * 3, abs=3)
    browser.page.get_by_role("button", name="SRF").click()
    browser.drag(*(browser.point_in("#bscan", across, 0.5) for across in (0.3, 0.35)))
    before = SavedDraft(browser)
    assert [(each["frame"], each["label"]) for each in before.edits["fluid"]] == [(7, 1), (9, 2)]

    browser.page.reload()
    browser.wait_for_viewer()
    press(browser, "End x x")
    assert SavedDraft(browser).edits == before.edits
    browser.page.get_by_role("button", name="Discard…").click()
    with browser.page.expect_navigation():
        browser.page.get_by_role("button", name="Discard", exact=True).click()
    assert browser.page.request.get("/api/v1/scans/1/review").json()["revision"] == 0


def test_a_second_editor_is_told_and_accepting_or_rejecting_needs_a_reason(site, open_review, exam):
    pixels = (blink := exam(PatientName=HOSTILE)).pixel_array.copy()
    pixels[2] = 0
    blink.PixelData = pixels.tobytes()
    site.send(blink)
    first, second = open_review(name=HOSTILE), open_review(name="Dr Bell")
    press(first, "1 ArrowUp")
    edits = SavedDraft(first).edits
    press(second, "8 ArrowDown")
    expect(second.page.locator("#obstacle")).to_contain_text(f"{HOSTILE} has been editing")
    expect(second.page.get_by_role("button", name="Sign…")).to_be_disabled()
    assert second.page.locator("b").count() == 0
    with second.page.expect_navigation():
        second.page.get_by_role("button", name="Take over").click()
    second.wait_for_viewer()
    assert SavedDraft(second).edits == edits
    press(first, "ArrowUp")
    expect(first.page.locator("#obstacle")).to_contain_text("Dr Bell has been editing")

    expect(second.page.locator("#measures td").first).to_have_text("n/a")
    press(second, "k")
    assert SavedDraft(second).numbers["passed"]
    for keys in ("s Enter", "Escape z Shift+R Enter"):
        press(second, keys)
        expect(second.page.locator("#sign[open] input:invalid")).to_be_focused()
    second.type("Wrong eye", "Enter")
    expect(second.page.get_by_text("Rejected scan #1.")).to_be_visible()
    site.work()
    assert "rejected_by_reviewer" in site.rows(Result)[-1].findings["quality"]["codes"]


def test_the_views_agree_on_a_place_in_a_left_eye_scanned_backwards(site, open_review, small_cube):
    eye = replace(small_cube, eye=Eye.LEFT)
    earlier, cube = build_tomogram(eye), build_tomogram(eye)
    for each, day in ((earlier, "20250105"), (cube, "20260105")):
        each.StudyDate, each.AcquisitionDateTime = day, f"{day}120000"
    frames = cube.PerFrameFunctionalGroupsSequence
    cube.PerFrameFunctionalGroupsSequence = list(frames)[::-1]
    cube.PixelData = cube.pixel_array[::-1].tobytes()
    site.send(earlier, cube)
    browser = open_review(2, role="reader")
    page, shown = browser.page, browser.page.locator("#shown")
    expect(page.get_by_role("button", name="Sign…")).to_be_disabled()

    # The ILM is drawn on the edge between the dark vitreous and the bright retina.
    x, y = map(round, browser.find_ilm(0.3))
    press(browser, "o o")
    browser.painted()
    gray = np.array(Image.open(BytesIO(page.screenshot())).convert("L"), float)[:, x - 20 : x + 20]
    assert gray[y + 6 : y + 14].mean() > 2 * gray[y - 14 : y - 6].mean()

    browser.drag(browser.point_in("#en-face", 0.5, 0.04))  # superior, which is this scan's first
    expect(shown).to_have_text("1")
    press(browser, "l")
    expect(page.locator("#earlier-shown")).to_have_text("13")
    press(browser, "ArrowDown ArrowRight")
    expect(page.locator("#earlier-shown")).to_have_text("11")

    page.locator("#bscan").hover()
    wheel = "deltas => deltas.map(deltaY => bscan.dispatchEvent(new WheelEvent('wheel', {deltaY})))"
    page.evaluate(wheel, [4] * 25)  # a short stroke on a trackpad
    expect(page.get_by_label("Frame", exact=True)).to_have_value("5")
    page.get_by_label("Contrast").focus()
    press(browser, "ArrowRight")
    expect(shown).to_have_text("6")
    expect(page.get_by_label("Contrast")).to_have_value("0")


def test_a_click_on_the_fundus_photograph_goes_to_that_bscan(site, open_review, exam):
    cube = on_localizer(exam())
    photograph = with_localizer(cube, Rows=1200, Columns=1200, NumberOfFrames=1)
    photograph.PixelData = bytes(range(200)) * 7200
    site.send(photograph, cube)
    browser = open_review(2)
    place = cube.PerFrameFunctionalGroupsSequence[2].OphthalmicFrameLocationSequence[0]
    row, column = np.reshape(place.ReferenceCoordinates, (2, 2)).mean(0) / 1200
    canvas = browser.page.locator("#fundus")
    box = canvas.bounding_box()
    canvas.click(position={"x": column * box["width"], "y": row * box["height"]})
    expect(browser.page.locator("#shown")).to_have_text("3")
