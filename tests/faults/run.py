"""Send scans in bursts while injecting faults, wait for the backlog, and check the invariants."""

import logging
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from threading import Lock

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from tests.faults import invariants
from tests.faults.devices import Devices, make_exams
from tests.faults.faults import Faults
from tests.faults.hospital import DEVICES, Hospital
from worker.db.tables import Attempt, Damage, DeliveryResponse, Refusal, Scan

logger = logging.getLogger(__name__)

_AT_ONCE, _BACKLOG = 3, 15
_RESERVE = 10  # the last scans are held back for faults that need traffic
_STANDSTILL_S = 120  # after which what is pending counts as never done


def run(options, folder, *, own_disk):
    started, exams = time.monotonic(), make_exams(folder / "exams", options.scans)
    with (
        Hospital(folder, options, own_disk=own_disk) as hospital,
        Devices(hospital.to_listener.port, exams) as devices,
    ):
        monitor, faults = invariants.Monitor(hospital.database, devices), Faults(hospital, devices)
        hits = _inject_faults(options, faults, monitor)
        _drain(hospital, devices, monitor)
        # So many kills may use up a scan's attempts. `retry` must then recover it.
        if ran_out := _count(hospital, Scan.reason.like("% attempts failed.%")):
            hospital.octopacs("retry")
            _drain(hospital, devices, monitor)
        monitor.off.set()
        exit_codes, (objects, in_pacs) = (
            hospital.stop(),
            invariants.check_pacs(hospital.pacs, exams, hospital.data),
        )
        violations = monitor.violations | in_pacs
        violations |= invariants.check_database(hospital, exams, faults.conflicts)
        violations |= {
            "pending at the end": monitor.ledger.pending + devices.unsent,
            "damage at the end": _count(hospital, Damage.id > 0)
            + hospital.octopacs("verify").returncode,
            "an unclean stop": any(exit_codes) and exit_codes,
        }
        return {
            "seconds": round(time.monotonic() - started),
            "faults": hits.total(),
            "by kind": dict(sorted(hits.items())),
            "ledger": asdict(monitor.ledger),
            "looks at the ledger": monitor.checks,
            "objects in the PACS": objects,
            "stores acknowledged": len(devices.acknowledged),
            "stores not acknowledged": devices.not_acknowledged,
            "kinds of refusal": _count(hospital, Refusal.count > 0),
            "attempts that were lost": _count(hospital, Attempt.error.is_not(None)),
            "stale workers fenced": hospital.log.read_text().count("no longer this worker's"),
            "scans that ran out of attempts": ran_out,
            "sends that failed": _count(hospital, DeliveryResponse.error.is_not(None)),
            "violations": {name: value for name, value in violations.items() if value},
        }


def _inject_faults(options, faults, monitor):
    """The seed fixes the faults' order and lengths, but not the step at which each strikes."""
    rng, kinds, plan = random.Random(options.seed), faults.kinds(), []
    while len(plan) < options.faults:
        plan += rng.sample(list(kinds), len(kinds))
    parts, hits, devices = defaultdict(Lock), Counter(), faults.devices

    def inject(name, own_rng):
        with parts[kinds[name][0]]:
            hit = kinds[name][1](own_rng)
        logger.info("%s%s; %s", name, "" if hit else " (missed)", monitor.ledger)
        hits[name] += bool(hit)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        running = []
        for k, name in enumerate(plan[: options.faults]):
            _wait(lambda: sum(not each.done() for each in running) < _AT_ONCE)
            _wait(lambda: monitor.queued + devices.unsent < _BACKLOG)
            running.append(pool.submit(inject, name, random.Random(rng.random())))
            while len(devices.to_come) > options.scans * (1 - k / options.faults) - 1 >= _RESERVE:
                devices.examine(len(DEVICES))
            time.sleep(rng.uniform(0.2, 2))
    for each in running:
        each.result()
    devices.examine(options.scans)
    return hits


def _drain(hospital, devices, monitor):
    """Wait until nothing is pending and the file sweep is done, or until progress stops."""

    def left():
        unsent, marks = devices.unsent, len(list(hospital.data.glob("marks/*")))
        with suppress(SQLAlchemyError):
            monitor.check()
            return unsent, monitor.ledger.pending, marks, not hospital.is_up()
        return ("the database is starting",)

    while any(before := left()) and _wait(lambda: left() != before):
        pass


def _wait(condition):
    deadline = time.monotonic() + _STANDSTILL_S
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return met


def _count(hospital, condition):
    with hospital.database.begin() as session:
        return session.scalar(select(func.count()).where(condition))
