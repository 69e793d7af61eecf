"""Time the review page in Chromium: the first B-scan, the next, and an edit's new numbers.

python -m benchmarks.review [CUBE.dcm]
"""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from playwright.sync_api import Page
from tabulate import tabulate

from benchmarks.cubes import LARGEST, write_phantom
from benchmarks.service import temp_service
from tests.support.browsers import chromium
from tests.support.console import console

Times = dict[str, list[float]]

# Note when the first B-scan has been painted, and when the page is ready for an edit.
_WATCH = """
window.marks = {};
new MutationObserver(() => {
    const mark = name => requestAnimationFrame(
        () => setTimeout(() => marks[name] ??= performance.now()));
    if (document.getElementById("bscan-note")?.hidden) mark("first");
    if (document.getElementById("measures")?.children.length) mark("ready");
}).observe(document, {subtree: true, attributes: true, childList: true});
"""
# Press a key, and return the milliseconds until an element's text has changed and been painted.
_TIME_KEY = """([key, id]) => new Promise(done => {
    const watched = document.getElementById(id), before = watched.textContent;
    const started = performance.now();
    new MutationObserver((_, observer) => {
        if (watched.textContent === before) return;
        observer.disconnect();
        setTimeout(() => done(performance.now() - started));
    }).observe(watched, {subtree: true, childList: true, characterData: true});
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


def measure(page: Page, scan: int) -> Times:
    """Open a scan that the console has not yet read, scroll through it and mend it."""
    page.goto(f"/scans/{scan}/review")
    page.locator("#viewer[aria-busy=false]").wait_for()
    marks = page.wait_for_function("() => marks.ready && marks").json_value()
    steps, edits = [], []
    for _ in range(20):
        time.sleep(0.05)
        steps.append(page.evaluate(_TIME_KEY, ["ArrowRight", "shown"]))
    far = [page.evaluate(_TIME_KEY, [key, "shown"]) for key in ("Home", "End")]
    page.evaluate(_TIME_KEY, ["f", "shown"])
    page.keyboard.press("1")
    for _ in range(5):
        time.sleep(0.5)
        edits.append(page.evaluate(_TIME_KEY, ["PageUp", "measures"]))
    return {
        "The first B-scan": [marks["first"]],
        "Its lines and numbers": [marks["ready"]],
        "The next B-scan": steps,
        "A B-scan that was not fetched ahead": far,
        "From an edit to its numbers": edits,
    }


def main(
    cube: Annotated[Path | None, typer.Argument(help="Default: a synthetic cube.")] = None,
    rounds: int = 3,
) -> None:
    with TemporaryDirectory() as folder, temp_service() as service:
        path = cube or write_phantom(LARGEST, Path(folder))
        with service.started():
            for _ in range(rounds + 1):
                service.job_s(path)
        with console(service.settings, service.database) as web, chromium(web) as new_window:
            (browser := new_window()).sign_in(web, "benchmark", "reviewer")
            browser.page.add_init_script(_WATCH)
            cold, *runs = (measure(browser.page, scan + 1) for scan in range(rounds + 1))
    pooled = {name: [ms for each in runs for ms in each[name]] for name in cold}
    rows = [[name, median(ms), max(ms), median(cold[name])] for name, ms in pooled.items()]
    headers = [path.stem, "Median, ms", "Slowest, ms", "First scan after a start, ms"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))


if __name__ == "__main__":
    typer.run(main)
