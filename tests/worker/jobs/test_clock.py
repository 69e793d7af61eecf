"""Work goes on, and dead roles show, after the clock has stepped."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.builders import photograph
from worker.core.enums import Role
from worker.db.tables import Delivery, Heartbeat, Scan
from worker.delivery.attempts import select_due
from worker.health import heartbeats
from worker.jobs import clock, sweeper
from worker.jobs.dispatcher import dispatch
from worker.queue.claims import claim_scan

LEASE = timedelta(seconds=60)


def published(site):
    dispatch(site.database, (found := []).append, LEASE)
    return found


def schedule_at(site, ahead):
    """Put the times of waiting work where a clock that was `ahead` would have written them."""
    then = datetime.now(UTC) + ahead
    site.change(Scan, received_at=then, next_hint_at=then)
    site.change(Scan, Scan.state == "running", lease_until=then + LEASE)
    site.change(Delivery, queued_at=then, next_try_at=then)
    site.change(Heartbeat, seen_at=then)


def due_deliveries(site):
    with site.database.begin() as session:
        query = select_due(session, site.settings.destinations[0], "pending", 9)
        return len(session.scalars(query).all())


def test_work_from_before_a_step_back_becomes_due_and_dead_roles_show(small_site):
    site = small_site
    site.receive(photograph())
    site.receive(photograph())
    heartbeats.beat(site.database, Role.WORKER)
    with site.database.begin() as session:
        claim_scan(session, 2, "dead", LEASE)
    schedule_at(site, timedelta(hours=2))
    assert (published(site), due_deliveries(site)) == ([], 0)
    clock.Rescheduler(site.database, LEASE).check()
    assert (published(site), due_deliveries(site)) == ([1], 2)
    queued, running = site.rows(Scan)
    assert max(queued.requeued_at, running.lease_until - LEASE) <= datetime.now(UTC)
    with site.database.begin() as session:
        assert not heartbeats.count_alive(session)


def test_a_short_wait_is_kept_unless_a_step_is_seen_or_retry_is_run(
    small_site, command, monkeypatch
):
    site, rescheduler = small_site, clock.Rescheduler(small_site.database, LEASE)
    site.receive(photograph())
    schedule_at(site, timedelta(minutes=2))
    rescheduler.check()
    assert (published(site), due_deliveries(site)) == ([], 0)
    monkeypatch.setattr(rescheduler._clock, "step", lambda _: -timedelta(minutes=2))
    rescheduler.check()
    assert (published(site), due_deliveries(site)) == ([1], 1)
    site.change(Scan, hints=0)
    schedule_at(site, timedelta(hours=2))
    command("retry")
    assert (published(site), due_deliveries(site)) == ([1], 1)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_step_forward_costs_a_healthy_worker_no_attempt(small_site, monkeypatch):
    small_site.receive(photograph())
    (leases := sweeper.LeaseSweeper(small_site.database, LEASE)).sweep()
    with small_site.database.begin() as session:
        claim_scan(session, 1, "healthy", LEASE)
    for module in ("worker.jobs.sweeper", "worker.queue.claims"):
        monkeypatch.setattr(f"{module}.now", lambda _: datetime.now(UTC) + timedelta(hours=2))
    leases.sweep()
    assert small_site.rows(Scan)[0].state == "running"
