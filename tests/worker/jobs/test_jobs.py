"""The scan queue: claims, leases, dispatch, and recovery from a worker's failures."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Semaphore
from types import SimpleNamespace

import pytest
from pydicom import Dataset
from sqlalchemy import func, select, text, update
from sqlalchemy.exc import DBAPIError

from ai.core.errors import UserError
from ai.core.findings import Findings
from tests.support.builders import photograph, receive, tiny_scan
from worker.db.engine import now
from worker.db.tables import Attempt, Delivery, Result, Scan
from worker.delivery.outbox import OutgoingFile
from worker.jobs import broker, runner
from worker.jobs.dispatcher import dispatch
from worker.jobs.sweeper import LeaseSweeper
from worker.jobs.watchdog import Watchdog
from worker.queue import claims
from worker.results.recording import record_result
from worker.settings.peers import DicomDestination

LEASE, EXPIRED = timedelta(minutes=5), timedelta(seconds=-1)
PACS = DicomDestination(name="pacs", ae_title="PACS", host="127.0.0.1", port=104)
DONE = Findings(outcome="analyzed", fluid_nl={"IRF": 1.5})


@pytest.fixture
def do(database, service_settings):
    """Run one state change in a transaction of its own. Scan 1 is queued."""
    receive(service_settings, database, tiny_scan())

    def do(change, *arguments):
        with database.begin() as session:
            return change(session, *arguments)

    return do


def scan(session, number=1):
    return session.get(Scan, number)


def count(session, table):
    return session.scalar(select(func.count()).select_from(table))


def test_only_one_of_many_concurrent_workers_claims_a_scan(do):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda k: do(claims.claim_scan, 1, str(k), LEASE), range(8)))
    assert sum(each is not None for each in won) == do(count, Attempt) == 1


def test_a_worker_that_lost_its_lease_can_write_nothing(do):
    stale = do(claims.claim_scan, 1, "a", EXPIRED)
    assert do(claims.expire_leases) == [1]
    fresh = do(claims.claim_scan, 1, "b", LEASE)
    assert not do(record_result, stale, DONE, [OutgoingFile("sr", "1.1", "a")], [PACS])
    do(claims.fail_attempt, stale, "Late.", timedelta())
    assert do(record_result, fresh, DONE, [OutgoingFile("sr", "1.2", "b")], [PACS])
    assert (do(scan).state, do(count, Result), do(count, Delivery)) == ("analyzed", 1, 2)


def test_a_renewed_lease_does_not_expire(do):
    do(claims.renew_lease, do(claims.claim_scan, 1, "a", EXPIRED), LEASE)
    assert do(claims.expire_leases) == []


def test_a_scan_that_kills_its_workers_ends_failed_until_it_is_retried(do):
    while do(claims.claim_scan, 1, "a", EXPIRED):
        do(claims.expire_leases)
    assert (do(scan).state, do(scan).attempt) == ("failed", 3)
    assert "3 attempts failed. The worker was stopped" in do(scan).reason
    assert do(claims.retry_failed) == 1
    assert do(claims.claim_scan, 1, "a", LEASE).attempt == 4


def test_any_order_of_events_gives_at_most_one_result(do, service_settings, database):
    rng, claimed = random.Random(0), []
    for _ in range(5):
        receive(service_settings, database, tiny_scan())
    for _ in range(150):
        step = rng.randrange(5)
        if step < 2:
            claimed += filter(
                None, [do(claims.claim_scan, rng.randint(1, 6), "w", rng.choice([LEASE, EXPIRED]))]
            )
        elif step == 2:
            do(rng.choice([claims.expire_leases, claims.retry_failed]))
        elif claimed and step == 3:
            do(claims.fail_attempt, rng.choice(claimed), "Oops.", timedelta())
        elif claimed:
            do(record_result, rng.choice(claimed), DONE, [], [])
    with database.begin() as session:
        analyzed = session.scalars(select(Scan.id).filter_by(state="analyzed")).all()
        assert sorted(session.scalars(select(Result.scan_id))) == sorted(analyzed) != []


def test_a_lost_message_is_published_again_but_not_at_once(do, database):
    published = []
    dispatch(database, published.append, LEASE)
    dispatch(database, published.append, LEASE)
    assert published == [1]
    do(lambda session: session.execute(update(Scan).values(next_hint_at=now(session))))
    dispatch(database, published.append, LEASE)
    assert published == [1, 1]


def test_a_backlog_does_not_flood_the_broker(do, database, service_settings, monkeypatch):
    monkeypatch.setattr("worker.jobs.dispatcher._MAX_PUBLISHED", 2)
    for _ in range(3):
        receive(service_settings, database, tiny_scan())
    published = []
    dispatch(database, published.append, LEASE)
    dispatch(database, published.append, LEASE)
    assert published == [1, 2]


def test_a_crash_is_recorded_without_its_message_and_the_next_scan_runs(
    do, database, service_settings, monkeypatch
):
    def crash(*_, **__):
        raise MemoryError("Doe^Jane")

    receive(service_settings, database, photograph())
    worker = runner.Runner(service_settings)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "process", crash)
        worker.run(1)
    worker.run(2)
    assert (do(scan).state, do(scan, 2).state) == ("queued", "skipped")
    assert "MemoryError" in do(scan).reason
    assert "Doe" not in do(scan).reason


@pytest.mark.parametrize(
    ("uses_gpu", "fault", "exits"), [(True, "broken", [1]), (True, None, []), (False, "broken", [])]
)
def test_a_worker_with_a_gpu_fault_requeues_its_scan_and_exits(
    do, service_settings, monkeypatch, uses_gpu, fault, exits
):
    def crash(*_, **__):
        worker._uses_gpu = uses_gpu
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    worker, codes = runner.Runner(service_settings), []
    worker._analyzer = None
    monkeypatch.setattr(runner, "process", crash)
    monkeypatch.setattr(runner, "gpu_fault", lambda: fault)
    monkeypatch.setattr(runner.os, "_exit", codes.append)
    worker.run(1)
    assert (do(scan).state, codes) == ("queued", exits)


def test_the_warm_up_builds_every_object_and_stores_nothing(small_site, analyzer, monkeypatch):
    made, real = [], runner.process
    monkeypatch.setattr(runner, "process", lambda *a, **k: made.append(real(*a, **k)))
    small_site.worker._analyzer = analyzer
    small_site.worker.warm_up()
    assert list(made[0].objects) == ["seg", "sr", "pdf"]
    assert made[0].findings.ms.score is not None
    assert (small_site.files(), small_site.rows(Scan)) == ([], [])


@pytest.mark.parametrize(("fault", "is_warm"), [("Analyzer", False), ("process", True)])
def test_a_process_is_warm_only_with_its_models(small_site, monkeypatch, caplog, fault, is_warm):
    def fail(*_, **__):
        raise UserError("The weights are damaged.")

    warmed = Semaphore(0)
    app = SimpleNamespace(conf=SimpleNamespace(warmed=warmed), _get_current_object=lambda: None)
    vars(small_site.worker).pop("_analyzer", None)
    monkeypatch.setattr(runner, fault, fail)
    monkeypatch.setattr(broker, "current_app", app)
    monkeypatch.setattr(broker, "_runner", lambda _: small_site.worker)
    for name in ("set_up_logging", "redact_uncaught_errors"):
        monkeypatch.setattr(broker, name, lambda: None)
    broker._warm_up()
    assert warmed.acquire(blocking=False) == is_warm
    assert ("cannot load its models. The weights are damaged." in caplog.text) != is_warm


def test_a_full_disk_costs_neither_an_attempt_nor_a_second_analysis(small_site, exam, monkeypatch):
    full, save_as = [True] * 2, Dataset.save_as

    def to_a_full_disk(dataset, path, **options):
        save_as(dataset, "/dev/full" if full and full.pop() else path, **options)

    small_site.receive(exam())
    monkeypatch.setattr(Dataset, "save_as", to_a_full_disk)
    monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=lambda _: None))
    small_site.work()
    (done,) = small_site.rows(Scan)
    assert (done.state, done.attempt, len(small_site.volumes), full) == ("analyzed", 1, 1, [])
    assert len(small_site.files()) == 5


def test_leases_get_a_grace_period_after_a_database_outage(do, database, monkeypatch):
    do(claims.claim_scan, 1, "a", EXPIRED)
    sweeper, clock = LeaseSweeper(database, LEASE), [0.0]
    monkeypatch.setattr("worker.jobs.sweeper.time", SimpleNamespace(monotonic=lambda: clock[0]))
    with monkeypatch.context() as patch:
        patch.setattr("worker.jobs.sweeper.expire_leases", lambda s: s.execute(text("down")))
        with pytest.raises(DBAPIError):
            sweeper.sweep()
    sweeper.sweep()
    assert do(scan).state == "running"
    clock[0] += LEASE.total_seconds()
    sweeper.sweep()
    assert do(scan).state == "queued"


def test_the_watchdog_restarts_a_stalled_worker_but_no_busy_or_loading_one(
    do, database, monkeypatch
):
    monkeypatch.setattr("worker.jobs.watchdog.MAX_IDLE_S", -1)
    restarts = []
    watchdog = Watchdog(database, lambda: restarts.append(1))
    dispatch(database, lambda _: None, LEASE)
    watchdog.look()
    watchdog.set_ready()
    with monkeypatch.context() as patch:
        patch.setattr("celery.worker.state.active_requests", {"a scan"})
        watchdog.look()
    do(claims.requeue)  # so no message for it is out
    watchdog.look()
    assert restarts == []
    dispatch(database, lambda _: None, LEASE)
    watchdog.look()
    assert restarts == [1]
