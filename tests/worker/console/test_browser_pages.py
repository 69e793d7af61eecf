"""The pages in Chromium: Back, old tabs, double clicks and narrow screens."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import peers
from tests.support.console import console
from tests.support.ward import visit
from worker.db.tables import Comparison

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

_CUT = """() => [document.documentElement, ...document.querySelectorAll(".flush, .scroll")]
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => each.innerText.slice(0, 30))"""
_FROM_MEMORY = "name => dispatchEvent(new PageTransitionEvent(name, {persisted: true}))"


@pytest.fixture
def web(ward):
    ward.send(visit("anna", 2020, AccessionNumber="ACC-2020-0001234"))
    ward.send(visit("anna", 2020, "L"), visit("anna", 2021))
    ward.mark_delivered()
    with console(ward.settings, ward.database) as running:
        yield running


@pytest.fixture
def page(web):
    chromium, faults = peers.program("chromium", "chromium"), []
    expect.set_options(timeout=60_000)  # only ends a hung test
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=peers.CHROMIUM_OFFLINE)
        page = browser.new_context(base_url=web.url).new_page()
        page.on("pageerror", faults.append)
        page.clock.install()
        page.request.post("/login", form={"token": web.token("alice")})
        yield page
        browser.close()
    assert faults == []


def test_an_old_page_follows_the_session_and_a_double_click_posts_once(page, web, command):
    page.goto("/trail")
    page.request.post("/login", form={"token": web.token("bob")})
    page.clock.fast_forward(5000)
    expect(page.locator(".who")).to_contain_text("bob")

    page.goto("/scans/1")
    page.get_by_role("button", name="Withdraw…").click()
    page.get_by_role("textbox", name="Reason").fill("Wrong eye")
    with page.expect_navigation():
        is_stopped = page.locator("#withdraw .primary").evaluate("""button => {
            const stopped = [];
            addEventListener("submit", event => stopped.push(event.defaultPrevented));
            button.click(), button.click();
            return stopped;
        }""")
    assert is_stopped == [False, True]
    expect(page.locator(".note.fault:visible")).to_have_text("Withdrawn. Wrong eye")

    # Playwright cannot follow a page into the back-forward cache, so the test sends its events.
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 1"))
    page.evaluate(_FROM_MEMORY, "pagehide")
    expect(page.get_by_role("heading", name="Abel, Anna")).to_be_hidden()
    command("token", "revoke", "bob")
    page.evaluate(_FROM_MEMORY, "pageshow")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_no_table_is_cut_and_the_thinner_eye_is_named(page, ward):
    with ward.database.begin() as session:
        pair = session.get_one(Comparison, 1)
        pair.findings = pair.findings | {"difference_um": 4.2, "thinner_eye": "L"}
    for path in ("/", "/scans/1", "/operations", "/trail", "/scans/1/patient"):
        page.goto(path)
        for width in (1100, 360):
            page.set_viewport_size({"width": width, "height": 800})
            page.evaluate("dispatchEvent(new Event('resize'))")
            assert page.evaluate(_CUT) == [], (path, width)
            assert width < 1100 or page.locator(".stacked").count() == 0, path
    expect(page.get_by_text("Left thinner by 4.2 µm")).to_have_count(2)
