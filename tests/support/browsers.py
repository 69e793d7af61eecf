"""Chromium and Firefox behind one small interface, for the steps of a review.

Playwright cannot drive Debian's Firefox, so Selenium does.
"""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright
from selenium import webdriver

from tests.support import peers

WIDTH, HEIGHT = 1400, 900
# The topmost coloured pixel in one column of the B-scan's canvas, as a point in the window.
_FIND_ILM = """share => {
    const canvas = document.getElementById("bscan"), box = canvas.getBoundingClientRect();
    const x = Math.round(share * canvas.width);
    const pixels = canvas.getContext("2d").getImageData(x, 0, 1, canvas.height).data;
    for (let y = 0; y < canvas.height; y++) {
        const rgb = pixels.slice(4 * y, 4 * y + 3);
        if (Math.max(...rgb) - Math.min(...rgb) > 40) return [box.left + x, box.top + y];
    }
}"""


class Browser:
    """What a reviewer does, in terms of a browser's `open`, `type`, `drag` and `evaluate`."""

    def wait(self, function, argument=None):
        return peers.wait_for(lambda: self.evaluate(function, argument), f"{function} {argument}")

    def wait_for_text(self, selector, text):
        self.wait(
            "([at, text]) => document.querySelector(at)?.innerText.includes(text)", [selector, text]
        )

    def wait_for_viewer(self):
        self.wait("() => document.getElementById('viewer')?.ariaBusy === 'false'")
        self.painted()

    def painted(self):
        self.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def text(self, selector):
        return self.evaluate("at => document.querySelector(at).innerText", selector)

    def point_in(self, selector, across, down):
        """A point of an element, given in fractions of its width and height."""
        box = self.evaluate(
            "at => document.querySelector(at).getBoundingClientRect().toJSON()", selector
        )
        return box["x"] + across * box["width"], box["y"] + down * box["height"]

    def find_ilm(self, across):
        """Where the ILM is drawn, at a fraction of the B-scan pane's width."""
        self.painted()
        return self.evaluate(_FIND_ILM, across)

    def sign_in(self, web, *holder):
        self.open(web.url)
        self.evaluate("() => document.querySelector('[name=token]').focus()")
        self.type(web.token(*holder), "Enter")
        self.wait_for_text("header", "Sign out")


class Chromium(Browser):
    def __init__(self, page):
        self.page = page

    def open(self, url):
        self.page.goto(url)

    def type(self, *keys):
        """Press Enter or an arrow by its name, and type any other text."""
        for each in keys:
            is_named = each.startswith(("Enter", "Arrow"))
            (self.page.keyboard.press if is_named else self.page.keyboard.type)(each)

    def drag(self, start, *points):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for each in points:
            self.page.mouse.move(*each)
        self.page.mouse.up()

    def evaluate(self, function, argument=None):
        return self.page.evaluate(function, argument)

    def wait(self, function, argument=None):
        return self.page.wait_for_function(function, arg=argument, polling=50).json_value()


class Firefox(Browser):
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)

    def type(self, *keys):
        named = {"Enter": webdriver.Keys.ENTER, "ArrowRight": webdriver.Keys.RIGHT}
        webdriver.ActionChains(self.driver).send_keys(*(named.get(k, k) for k in keys)).perform()

    def drag(self, start, *points):
        actions = webdriver.ActionChains(self.driver, duration=0).w3c_actions
        actions.pointer_action.move_to_location(*map(round, start)).pointer_down()
        for each in points:
            actions.pointer_action.move_to_location(*map(round, each))
        actions.pointer_action.pointer_up()
        actions.perform()

    def evaluate(self, function, argument=None):
        return self.driver.execute_script(f"return ({function})(arguments[0])", argument)


@contextmanager
def chromium(web):
    """Yield a function that opens a window with its own cookies.

    Any request outside the console, or script error, fails the test.
    """
    program, faults = peers.program("chromium", "chromium"), []
    expect.set_options(timeout=60_000)  # only ends a hung test

    def new_window():
        page = browser.new_page(base_url=web.url, viewport={"width": WIDTH, "height": HEIGHT})
        page.set_default_timeout(60_000)
        page.on("request", lambda it: web.url in it.url or faults.append(it.url))
        page.on("pageerror", faults.append)
        page.on("console", lambda it: "Security Policy" in it.text and faults.append(it.text))
        return Chromium(page)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=peers.CHROMIUM_OFFLINE)
        yield new_window
        browser.close()
    assert faults == []


@contextmanager
def firefox(_):
    """Yield a function that returns Firefox's window."""
    options = webdriver.FirefoxOptions()
    options.binary_location = peers.program("firefox-esr", "firefox-esr")
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.proxy = webdriver.Proxy({"proxyType": "direct"})
    # Given the driver's path, Selenium neither downloads one nor reports its use.
    driver = peers.program("geckodriver", "geckodriver, or take it from conda-forge")
    service = webdriver.FirefoxService(driver, port=peers.free_port())
    with webdriver.Firefox(options, service) as window:
        window.set_window_size(WIDTH, HEIGHT)
        yield lambda: Firefox(window)
