"""Time audit look-ups and exports in a large archive, and in one a tenth of its size.

python -m benchmarks.audit sqlite        100,000 scans
python -m benchmarks.audit postgresql    a million, in a server of its own; it needs 15 GB of disk
"""

import argparse
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from statistics import median

import httpx
from tabulate import tabulate

from benchmarks.archive import accession_of, fill, patient_of
from tests.support.command import OCTOPACS
from tests.support.peers import Postgres, free_port, running
from worker.access import tokens
from worker.audit.queries import AUDIT_QUERIES
from worker.core.enums import Rights
from worker.db.engine import connect
from worker.settings.loading import load_settings

_SCANS = {"sqlite": 100_000, "postgresql": 1_000_000}
_ROUNDS = 101


class Archive:
    """A database of `count` synthetic scans, with a console running on it."""

    def __init__(self, stack: ExitStack, count: int, url: str | None) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.count, self.config, port = count, folder / "octopacs.toml", free_port()
        database_url = f'database_url = "{url}"' if url else ""
        self.config.write_text(f'data_dir = "."\nconsole = {{port = {port}}}\n{database_url}')
        settings = load_settings(self.config)
        fill(settings.database, count)
        self.database = connect(settings.database)
        with self.database.begin() as session:
            _, token = tokens.issue(session, "benchmark", Rights.ADMINISTRATOR, timedelta(days=1))
        serve = [OCTOPACS, "serve", "--role", "console", "--config", self.config]
        stack.enter_context(running(serve, port))
        self.browser = httpx.Client(
            base_url=settings.console.url,
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=600,
        )

    def query(self, name: str, **filters: str) -> None:
        """Run an audit query without its trail event, whose fixed cost would flatter the ratio."""
        (query,) = (each for each in AUDIT_QUERIES if each.name == name)
        assert list(query.ask(self.database, query.options(**filters)))

    def get(self, path: str, expected: str, **query: str) -> None:
        """Fetch a console page, and check that it contains `expected`."""
        assert expected in self.browser.get(path, params=query).raise_for_status().text

    def export(self, *arguments: str) -> tuple[float, float]:
        """Run an `octopacs audit` command. Return its seconds and its peak memory in MB."""
        command = [OCTOPACS, "audit", *arguments, "--config", self.config]
        started, lines, peak_kb = time.perf_counter(), 0, 0
        # Read the peak from /proc, since the figure from wait4 starts at the parent's own.
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while chunk := process.stdout.read(1 << 16):
                lines += chunk.count(b"\n")
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        assert (process.returncode, lines > self.count // 2) == (0, True)
        return time.perf_counter() - started, peak_kb / 1024


def _by_patient(name: str) -> Callable[[Archive, int], None]:
    return lambda it, scan: it.query(name, patient=patient_of(scan, it.count))


_LOOK_UPS: dict[str, Callable[[Archive, int], None]] = {
    "scans --accession": lambda it, scan: it.query("scans", accession=accession_of(scan)),
    "results --accession": lambda it, scan: it.query("results", accession=accession_of(scan)),
    **{
        f"{name} --patient": _by_patient(name)
        for name in ("scans", "results", "history", "comparisons", "provenance", "held", "trail")
    },
    "Worklist, first page": lambda it, _: it.get("/", f"#{it.count}<"),
    "Worklist, needs attention": lambda it, _: it.get("/", "No scans", show="needs_attention"),
    "Search by name": lambda it, scan: it.get(
        "/api/v1/worklist", f'"scan":{scan},', search=f"family{patient_of(scan, it.count)[1:]}, g"
    ),
    "Scan page": lambda it, scan: it.get(f"/scans/{scan}", accession_of(scan)),
}


def time_look_ups(small: Archive, large: Archive) -> list[list[object]]:
    """Time each look-up in both archives alternately, so that other load slows both alike."""
    rows, rng = [], random.Random(0)
    for name, look_up in _LOOK_UPS.items():
        took: dict[Archive, list[float]] = {small: [], large: []}
        for _ in range(_ROUNDS):
            for each, ms in took.items():
                scan, started = rng.randint(1, each.count), time.perf_counter()
                look_up(each, scan)
                ms.append(1000 * (time.perf_counter() - started))
        first, second = map(median, took.values())
        rows.append([f"{name}, ms", first, second, second / first])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("database", choices=_SCANS)
    parser.add_argument("--scans", type=int, help="the large archive's size; a multiple of 40")
    parser.add_argument("--exports", nargs="*", default=["results:csv"], metavar="QUERY:FORMAT")
    options = parser.parse_args()
    count = options.scans or _SCANS[options.database]
    with ExitStack() as stack:
        server = stack.enter_context(Postgres()) if options.database == "postgresql" else None
        both = [Archive(stack, n, server and server.new_database()) for n in (count // 10, count)]
        heading = ["", *(f"{each.count:,} scans" for each in both), "Ratio"]
        print(tabulate(time_look_ups(*both), heading, "github", floatfmt=".2f"), flush=True)
        for query, form in (each.split(":") for each in options.exports):
            figures = zip(*(e.export(query, "--format", form) for e in both), strict=True)
            names = (f"{query} --format {form}, {unit}" for unit in ("s", "peak MB"))
            rows = [[name, a, b, b / a] for name, (a, b) in zip(names, figures, strict=True)]
            print(tabulate(rows, heading, "github", floatfmt=".2f"), flush=True)


if __name__ == "__main__":
    main()
