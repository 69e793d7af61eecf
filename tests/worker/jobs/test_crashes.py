"""Kill the process at each file operation and commit, which a random kill seldom hits."""

import itertools
import os
import signal
import sys
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event

from dicom_io.writing.tomogram import make_conformant
from tests.support.builders import photograph, tiny_scan
from worker.admin.inventory import take_inventory
from worker.admin.withdrawing import withdraw
from worker.db.engine import connect
from worker.db.migrate import upgrade
from worker.db.tables import Delivery, Result, Scan
from worker.jobs import runner
from worker.pipeline.processing import ProcessedScan
from worker.queue import claims
from worker.storage.reconciliation import sweep_files
from worker.storage.retention import Retention
from worker.storage.spool import Spool

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
LONG_AGO = datetime.now(UTC) - timedelta(days=9)


def dies_at(step, site, work):
    """Run `work` in a fork that is killed at this step. Return whether it got that far."""
    engine, data = site.database.kw["bind"], str(site.settings.data_dir)
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return bool(code)
    steps = itertools.count()

    def count(*_):
        if next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_audit(name, arguments):
        if name in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(data):
            count()

    try:
        engine.dispose(close=False)
        event.listen(engine, "commit", count)
        sys.addaudithook(on_audit)
        work()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def assert_consistent(site):
    """Run crash recovery, and check that the files and the database agree."""
    spool = Spool(site.settings.data_dir)
    spool.become_listener()
    site.change(Scan, Scan.state == "running", lease_until=LONG_AGO)
    while True:  # PostgreSQL takes a moment to release a killed process's locks
        with site.database.begin() as session:
            claims.expire_leases(session)
        sweep_files(site.database, spool)
        if not (spool.marks() or site.rows(Scan, state="running")):
            break
    found = take_inventory(site.database, spool)
    assert (found.missing, found.damaged, found.strays) == ([], [], [])
    assert len(site.files()) == found.sound


@pytest.fixture
def site(small_site, monkeypatch):
    """A site whose results are two small objects, so that each of the many runs is quick."""
    findings = small_site.analysis.findings.model_copy(
        update={"thickness_um": None, "volume_mm3": None}
    )
    monkeypatch.setattr(
        runner,
        "process",
        lambda *_, **__: ProcessedScan(
            findings, {kind: make_conformant(tiny_scan()) for kind in ("seg", "sr")}
        ),
    )
    monkeypatch.setattr(runner, "connect", lambda *_: small_site.database)
    small_site.worker = runner.Runner(small_site.settings)
    small_site.worker._analyzer = None
    return small_site


def each_step(site, prepare, work):
    """Kill `work` at each successive step, recover, and yield what `prepare` returned."""
    for step in itertools.count():
        made = prepare()
        died = dies_at(step, site, lambda made=made: work(made))
        assert_consistent(site)
        yield made
        if not died:
            assert step > 4
            return


def test_a_crash_while_receiving_loses_and_duplicates_nothing(site):
    for count, scan in enumerate(each_step(site, photograph, site.receive), 1):
        site.receive(scan)  # as a device does when it gets no response
        assert len(site.rows(Scan)) == len(site.rows(Delivery)) == len(site.files()) == count


def test_a_crash_during_analysis_still_gives_exactly_one_result(site):
    def receive():
        site.receive(photograph())
        return site.rows(Scan)[-1].id

    for number in each_step(site, receive, site.worker.run):
        site.work()
        assert len(site.rows(Result, scan_id=number)) == 1
        assert [each.kind for each in site.rows(Delivery, scan_id=number)] == [
            "source",
            "seg",
            "sr",
        ]


def delivered(site):
    site.send(photograph())
    site.mark_delivered()
    return site.rows(Scan)[-1].id


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_crash_during_retention_leaves_no_orphan_file(site, configure):
    settings = configure(retention={"keep_days": 1})

    def old():
        delivered(site)
        site.change(Scan, received_at=LONG_AGO)

    def delete(_):
        Retention(settings, site.database, Spool(settings.data_dir)).delete_next()

    for _ in each_step(site, old, delete):
        delete(None)
        assert site.files() == []


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_crash_during_withdrawal_applies_all_of_it_or_none(site):
    spool = Spool(site.settings.data_dir)
    for number in each_step(
        site, lambda: delivered(site), lambda k: withdraw(site.database, spool, k, "x")
    ):
        notes = site.rows(Delivery, scan_id=number, kind="rejection")
        is_withdrawn = site.rows(Scan, id=number)[0].state == "withdrawn"
        assert len(notes) == 2 * is_withdrawn  # its objects are in two studies


def test_the_file_sweep_deletes_nothing_against_an_empty_database(site, tmp_path, configure):
    delivered(site)
    before, other = site.files(), configure(database_url=f"sqlite:///{tmp_path}/new.sqlite")
    upgrade(other.database)
    sweep_files(connect(other.database), Spool(other.data_dir))
    assert site.files() == before != []
