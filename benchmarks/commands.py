"""Time the operator's commands from a cold start, on a small site and on a large one.

python -m benchmarks.commands [--scans 2000] [--only WORD...]

Each site is a SQLite database of synthetic scans, with four small files for each. Back-fill needs
Orthanc.
"""

import argparse
import hashlib
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import func, select, text
from sqlalchemy.orm import selectinload
from tabulate import tabulate

from benchmarks.archive import fill
from tests.support.builders import tiny_scan
from tests.support.command import OCTOPACS
from tests.support.peers import Orthanc, running, wait_for
from worker.audit.queries import AUDIT_QUERIES
from worker.core.enums import StepState
from worker.db.engine import connect
from worker.db.tables import BackfillStep, Event, Scan
from worker.settings.loading import load_settings
from worker.storage.spool import Spool
from worker.trail.chain import Head, hash_event

_ROUNDS = 5
_CONTENT = bytes(4096)  # of every file, so that the times show the cost per file and not per byte
_STUDIES = 8  # that each site back-fills
_START_UP = ("--help", "status", "audit scans --patient P1", "audit results --patient P1")
_IN_ORDER = (
    "doctor",
    "audit --help",
    "audit history --patient P1",
    "audit trail --patient P1",
    *(f"audit {each.name} --format csv" for each in AUDIT_QUERIES if each.name != "history"),
    "audit verify",
    "verify",
    "backup ../copy",
    "backup ../copy",  # again, with no new file
    "backup ../copy --check",
    "restore ../copy --config ../restored.toml",
    "erase --patient P2 --yes",
    "patient merge --patient P3 --to P4 --reason test --yes",
    "resend --patient P1",
    "resend --all",
    "reprocess --patient P1",
    "reprocess --outdated",
)


class Site:
    """A data folder with `count` analysed and delivered scans, whose destination is `pacs`."""

    def __init__(self, folder: Path, count: int, pacs: Orthanc) -> None:
        self.count, self.folder, self._pacs = count, folder / "data", pacs
        Spool(self.folder)
        (folder / "restored.toml").write_text('data_dir = "restored"')
        (config := self.folder / "octopacs.toml").write_text(
            f'data_dir = "."\nlistener = {{port = {pacs.caller_port}, min_free_mb = 0}}\n'
            '[[destinations]]\nname = "pacs"\nae_title = "PACS"\nhost = "127.0.0.1"\n'
            f"port = {pacs.port}"
        )
        fill(url := load_settings(config).database, count)
        self._database = connect(url)
        self._add_files()
        self._chain_trail()

    def _add_files(self) -> None:
        sha256 = hashlib.sha256(_CONTENT).hexdigest()
        with self._database.begin() as session:
            for statement in (
                f"UPDATE scans SET sha256 = '{sha256}'",
                "UPDATE deliveries SET path = "
                "CASE kind WHEN 'source' THEN 'scans/' || scan_id ELSE 'results/' || path END",
                "UPDATE results SET files = (SELECT json_group_object(kind, path) FROM deliveries "
                "WHERE scan_id = results.scan_id AND kind != 'source')",
                f"INSERT INTO result_files (path, sha256) SELECT path, '{sha256}' FROM deliveries "
                "WHERE kind != 'source'",
            ):
                session.execute(text(statement))
            for path in session.scalars(text("SELECT path FROM deliveries")):
                (self.folder / path).write_bytes(_CONTENT)

    def _chain_trail(self) -> None:
        with self._database.begin() as session:
            guards = "SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = 'events'"
            for name in session.scalars(text(guards)).all():
                session.execute(text(f"DROP TRIGGER {name}"))
            previous = Head().hash
            for each in session.scalars(select(Event).options(selectinload(Event.subjects))):
                each.hash = previous = hash_event(previous, each, each.runs)

    def run(self, command: str) -> float:
        """Run an `octopacs` command, and return its seconds."""
        # `status` exits with 1, for the alarm that the service is not running.
        return _seconds([OCTOPACS, *command.split()], self.folder, command == "status")

    def back_fill(self, day: str) -> float:
        """Fetch a day's studies from the PACS without analysis. Return the seconds for each."""
        for _ in range(_STUDIES):
            self._pacs.upload(tiny_scan(PatientID="OLD", StudyDate=day))
        skip = "UPDATE scans SET state = 'skipped' WHERE state = 'queued'"
        with self._database.begin() as session:
            session.execute(text(skip))
            session.execute(text(f"CREATE TRIGGER skip AFTER INSERT ON scans BEGIN {skip}; END"))

        def is_done() -> bool:
            with self._database.begin() as session:
                return not session.scalar(select(BackfillStep).filter_by(state=StepState.PENDING))

        serve = [OCTOPACS, "serve", "--role", "listener"]
        with running(serve, self._pacs.caller_port, cwd=self.folder):
            self.run(f"backfill start --from pacs --since {day} --until {day}")
            wait_for(is_done, "the back-fill")
        span = select(func.count(), func.min(Scan.received_at), func.max(Scan.received_at))
        with self._database.begin() as session:
            count, first, last = session.execute(span.where(Scan.from_archive)).one()
        assert count == _STUDIES
        return (last - first).total_seconds() / (count - 1)


def _seconds(command: list[str | Path], folder: Path | None = None, code: int = 0) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, (command, done.stderr or done.stdout[-500:])
    return time.perf_counter() - started


def time_start_up(sites: list[Site]) -> list[list[object]]:
    """Time the quickest commands in turn with the import that they are compared with."""
    baseline = [sys.executable, "-c", "import sqlalchemy"]
    timers: dict[str, Callable[[Site], float]] = {"import sqlalchemy": lambda _: _seconds(baseline)}
    timers |= {each: partial(Site.run, command=each) for each in _START_UP}
    rounds = [
        {(k, s): timer(s) for s in sites for k, timer in timers.items()} for _ in range(_ROUNDS)
    ]
    return [[f"`{k}`", *(median(each[k, s] for each in rounds) for s in sites)] for k in timers]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--scans", type=int, default=2000, help="the large site's; a multiple of 40"
    )
    parser.add_argument("--only", nargs="+", default=[""], help="only rows with one of these words")
    options = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return any(word in name for word in options.only)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        pacs = stack.enter_context(Orthanc(folder / "pacs"))
        sites = [Site(folder / str(n), n, pacs) for n in (options.scans // 10, options.scans)]
        rows = time_start_up(sites) if is_wanted("start-up") else []
        for command in filter(is_wanted, _IN_ORDER):
            rows.append([f"`{command}`", *(each.run(command) for each in sites)])
            print("Timed", command, file=sys.stderr)
        if is_wanted("back-fill"):
            rows.append(
                ["Back-fill, for each study", *map(Site.back_fill, sites, ("20200101", "20200102"))]
            )
    heading = ["Seconds", *(f"{each.count:,} scans" for each in sites)]
    print(tabulate(rows, heading, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
