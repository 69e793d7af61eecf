"""Time the console's pages and API over HTTP, and its viewer in Chromium.

python -m benchmarks.console [--small CUBE.dcm] [--large CUBE.dcm] [--scans 100000]

The small site holds one patient, with three visits of both eyes. The large one holds the same of
the large cube, after `--scans` other scans. Each step is timed on the last four scans in turn, so
the console has never read the scan before. "First" is the first of them, after a start.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import httpx
import numpy as np
import typer
from playwright.sync_api import Page
from pydicom import Dataset, dcmread, uid
from sqlalchemy import select
from tabulate import tabulate

from ai.core.anatomy import SURFACES
from benchmarks.archive import fill
from benchmarks.cubes import LARGEST, SMALLEST, write_phantom
from tests.support.browsers import chromium
from tests.support.builders import receive
from tests.support.command import OCTOPACS
from tests.support.console import Console
from tests.support.peers import free_port, running
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Scan
from worker.jobs.runner import Runner
from worker.settings.loading import load_settings

Times = dict[str, list[float]]  # each step's milliseconds, in the order of the scans

_PATIENT, _DAYS, _ROUNDS = "BENCHMARK", ("20240110", "20240710", "20250110"), 4
_SETTINGS = """data_dir = "."
console = {{port = {port}}}
listener = {{min_free_mb = 0}}
senders = [{{ae_title = "DEVICE", host = "127.0.0.1", report_ms = true}}]
destinations = [{{name = "pacs", ae_title = "PACS", host = "127.0.0.1", port = 1}}]
"""
# What each step fetches, in the order in which a user comes to them.
_FETCHES = {
    "Worklist": ["/"],
    "Worklist, needs attention": ["/?show=needs_attention"],
    "Search": [f"/api/v1/worklist?search={_PATIENT}"],
    "Scan page": ["/scans/{scan}"],
    "First B-scan": ["{api}/pixels", "{api}/pixels/25"],
    "Another B-scan": ["{api}/pixels/26"],
    "Numbers": ["{api}/review?signed=true"],
    "Lines": ["{api}/review/surfaces", "{api}/review/readable", "{api}/review/fluid"],
    "En-face projection": ["{api}/projection", "{api}/fundus"],
    "Retina figures": ["{api}/views/retina.png"],
    "Optic nerve figures": ["{api}/views/ms.png"],
    "Thickness maps": ["{api}/maps.png"],
    "B-scan as a PNG": ["{api}/frames/25.png"],
    "First overlay, from the SEG": ["{api}/overlays/25.png"],
    "PDF report": ["{api}/report.pdf"],
    "Patient page": ["/scans/{scan}/patient"],
    "A patient's results as CSV": [f"/api/v1/audit/results?patient={_PATIENT}&format=csv"],
    "Review list": ["/review"],
    "Review page": ["/scans/{scan}/review"],
    "Trail": ["/trail"],
}
# These come last, since the first of them sets a large site's statistics counting for seconds.
_MONITORING = {"Operations": ["/operations"], "Metrics": ["/metrics"]}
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


def visits(cube: Path) -> Iterator[Dataset]:
    """Yield an uncompressed cube for each day: as it is, and mirrored as the other eye."""
    for day in _DAYS:
        study = uid.generate_uid()
        for is_fellow in (False, True):
            scan = dcmread(cube)
            scan.PatientID, scan.StudyInstanceUID = _PATIENT, study
            scan.SeriesInstanceUID, scan.SOPInstanceUID = uid.generate_uid(), uid.generate_uid()
            scan.StudyDate, scan.AcquisitionDateTime = day, f"{day}100000"
            if is_fellow:
                scan.PixelData = scan.pixel_array[..., ::-1].tobytes()
                for each in scan.iterall():
                    if each.keyword.endswith("Laterality"):
                        each.value = {"R": "L", "L": "R"}.get(each.value)
            yield scan


def make_site(folder: Path, cube: Path, others: int) -> Path:
    """Store `others` synthetic scans and the cube's analysed visits. Return the settings file."""
    folder.mkdir()
    (config := folder / "octopacs.toml").write_text(_SETTINGS.format(port=free_port()))
    settings = load_settings(config)
    (partial(fill, count=others) if others else upgrade)(settings.database)
    database, worker = connect(settings.database), Runner(settings)
    for number, scan in enumerate(visits(cube), others + 1):
        receive(settings, database, scan)
        worker.run(number)
    return config


@contextmanager
def started(config: Path) -> Iterator[tuple[Console, list[int]]]:
    """Start the console in a process of its own. Yield it with the scans to time."""
    settings = load_settings(config)
    web = Console(settings, connect(settings.database))
    with web.database.begin() as session:
        scans = session.scalars(select(Scan.id).order_by(Scan.id.desc()).limit(_ROUNDS)).all()
    with running(
        [OCTOPACS, "serve", "--role", "console", "--config", config], settings.console.port
    ):
        yield web, list(scans)


@contextmanager
def timed(into: list[float]) -> Iterator[None]:
    begun = time.perf_counter()
    yield
    into.append(1000 * (time.perf_counter() - begun))


def time_fetches(
    client: httpx.Client, scan: int, times: Times, fetches: dict[str, list[str]] = _FETCHES
) -> None:
    for name, paths in fetches.items():
        with timed(times[name]):
            for path in paths:
                client.get(path.format(scan=scan, api=f"/api/v1/scans/{scan}")).raise_for_status()


def time_signing(client: httpx.Client, scan: int, times: Times) -> None:
    """Raise one B-scan's ILM by two rows, and sign that."""

    def call(method: str, path: str = "", body: Any = None) -> httpx.Response:
        address = f"/api/v1/scans/{scan}/review{path}"
        return client.request(method, address, json=body).raise_for_status()

    state = call("GET").json()
    rows = np.frombuffer(call("GET", "/surfaces").content, "<f4")
    ilm = rows.reshape(-1, len(SURFACES), state["layout"]["columns"])[24, 0]
    line = {"frame": 25, "surface": 0, "start": 0, "rows": (ilm - 2).tolist()}
    seen = {"result": state["result"], "revision": state["revision"]}
    with timed(times["Save and measure an edit"]):
        saved = call("PUT", "/draft", seen | {"edits": {"surfaces": [line]}}).json()
    with timed(times["Sign"]):
        call("POST", "/sign", seen | {"revision": saved["revision"]})


def time_scan_page(page: Page, scan: int, times: Times) -> None:
    with timed(times["Chromium: scan page, with every figure"]):
        page.goto(f"/scans/{scan}")
        page.wait_for_function("() => document.getElementById('viewer').ariaBusy === 'false'")
    times["Chromium: scan page, to the first B-scan"].append(page.evaluate("marks.first"))


def time_review_page(page: Page, scan: int, times: Times) -> None:
    """Open a scan's review page, scroll through it and mend it."""
    page.goto(f"/scans/{scan}/review")
    page.locator("#viewer[aria-busy=false]").wait_for()
    marks = page.wait_for_function("() => marks.ready && marks").json_value()
    times["Chromium: review page, to the first B-scan"].append(marks["first"])
    times["Chromium: review page, to the lines and numbers"].append(marks["ready"])

    def press(key: str, watched: str, pause_s: float, count: int) -> float:
        took = []
        for _ in range(count):
            time.sleep(pause_s)
            took.append(page.evaluate(_TIME_KEY, [key, watched]))
        return median(took)

    times["Chromium: the next B-scan"].append(press("ArrowRight", "shown", 0.05, 5))
    times["Chromium: a B-scan not fetched ahead"].append(press("Home", "shown", 0, 1))
    press("f", "shown", 0, 1)
    page.keyboard.press("1")
    times["Chromium: an edit to its numbers"].append(press("PageUp", "measures", 0.3, 3))


def time_site(config: Path) -> Times:
    times: Times = defaultdict(list)
    for time_page in (time_scan_page, time_review_page):
        with started(config) as (web, scans), chromium(web) as new_window:
            (browser := new_window()).sign_in(web, "alice", "reviewer")
            browser.page.add_init_script(_WATCH)
            for scan in scans:
                time_page(browser.page, scan, times)
    with started(config) as (web, scans), web.api_client("alice") as client:
        for scan in scans:
            time_fetches(client, scan, times)
        for scan in scans[::2]:  # a signature queues the fellow eye, and the later visits
            time_signing(client, scan, times)
        for scan in scans:
            time_fetches(client, scan, times, _MONITORING)
    return times


def main(
    small: Annotated[Path | None, typer.Option(help="Default: a synthetic cube.")] = None,
    large: Annotated[Path | None, typer.Option(help="Default: a synthetic cube.")] = None,
    scans: Annotated[int, typer.Option(help="In the large site; a multiple of 4.")] = 100_000,
) -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        sites = (
            make_site(folder / "small", small or write_phantom(SMALLEST, folder), 0),
            make_site(folder / "large", large or write_phantom(LARGEST, folder), scans),
        )
        print_table(*map(time_site, sites))


def print_table(small: Times, large: Times) -> None:
    rows = [
        [name, *(ms for it in (small, large) for ms in (median(it[name][1:]), it[name][0]))]
        for name in small
    ]
    headers = ["Milliseconds", "Small", "Small, first", "Large", "Large, first"]
    print(tabulate(rows, headers, "github", floatfmt=".0f"))


if __name__ == "__main__":
    typer.run(main)
