"""Each fault waits for a moment at which it hurts, does its harm, and undoes it."""

import os
import re
import shutil
import signal
import time
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial

import redis
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from tests.faults.devices import Exam
from tests.support.builders import save
from worker.core.enums import ESSENTIAL
from worker.db.tables import Attempt, DeliveryResponse, Scan

_AIM_S = 12


class Faults:
    def __init__(self, hospital, devices):
        self.hospital, self.devices, self.conflicts = hospital, devices, []
        self._killed = set()

    def kinds(self):
        """By name: the part that it takes for itself, and the fault, which says if it struck."""
        site, to_pacs, to_us = self.hospital, self.hospital.to_pacs, self.hospital.to_listener
        kinds = {
            "kill -9 listener": ("serve", partial(self.kill, "listener", self._is_receiving)),
            "kill -9 dispatcher": ("serve", partial(self.kill, "dispatcher", self._running)),
            "kill -9 delivery": ("serve", partial(self.kill, "delivery", self._is_sending)),
            "kill -9 worker": ("worker", partial(self.hit_worker, os.killpg, self._running)),
            "kill -9 worker, writing": (
                "worker",
                partial(self.hit_worker, os.killpg, self._writing),
            ),
            "kill -9 analysis": ("worker", partial(self.hit_worker, os.kill, self._running)),
            "frozen worker": ("worker", self.freeze_worker),
            "kill -9 serve": ("serve", self.kill_serve),
            "PACS down": ("pacs", self.kill_pacs),
            "PACS refusing": ("pacs", partial(self.filter, "refuse")),
            "PACS losing objects": ("pacs", partial(self.filter, "lose")),
            "PACS slow": ("pacs", partial(self.disturb, to_pacs, "slow")),
            "PACS connection cut": ("pacs", partial(self.disturb, to_pacs, "cut")),
            "PACS answer lost": ("pacs", partial(self.disturb, to_pacs, "mute")),
            "device connection cut": ("cable", partial(self.disturb, to_us, "cut")),
            "our answer lost": ("cable", partial(self.disturb, to_us, "mute")),
            "resends": ("devices", self.resend),
        }
        if site.own_disk:
            kinds["full disk"] = ("disk", self.fill_disk)
        if site.postgres:
            kinds["PostgreSQL restarted"] = ("database", self.restart_postgres)
            kinds["Redis wiped"] = ("broker", self.wipe_redis)
            kinds["Redis frozen"] = ("broker", self.freeze_redis)
        return kinds

    def kill(self, role, moment, rng):
        _aim(lambda: self._if_alive(self.hospital.pid_of(role)))
        self._provoke(moment)
        return self._kill(os.kill, self.hospital.pid_of(role))

    def kill_serve(self, rng):
        pid = _aim(lambda: self._if_alive(self.hospital.units["serve"].pid))
        self._killed.update(self.hospital.pid_of(role) for role in ESSENTIAL)  # they stop with it
        return self._kill(os.kill, pid)

    def hit_worker(self, kill, moment, rng):
        return self._kill(kill, self._provoke(moment))

    def freeze_worker(self, rng):
        """In mid-analysis, and until the other worker has taken its scan."""
        if not (pid := self._provoke(self._running)):
            return False
        with _frozen(os.killpg, pid) as struck:
            time.sleep(self.hospital.lease_s)
            _aim(lambda: self._is_overtaken(pid), self.hospital.lease_s)
        return struck

    def kill_pacs(self, rng):
        self._provoke(self._is_sending)
        self.hospital.pacs.process.kill()
        self.hospital.pacs.close()
        _lasting(rng)
        return bool(self.hospital.pacs.__enter__())

    def filter(self, how, rng):
        self.hospital.refusing.write_text(how)
        self._provoke(self._is_sending)
        _lasting(rng)
        self.hospital.refusing.unlink()
        return True

    def disturb(self, relay, mode, rng):
        before, relay.mode = relay.hits, mode
        if relay is self.hospital.to_listener:
            self._send_again(rng)
        struck = self._provoke(lambda: relay.hits > before)
        _lasting(rng)
        relay.mode = None
        return struck

    def resend(self, rng):
        """As they were, in another transfer syntax, and with other content under the same UID."""
        if not (
            sent := _aim(lambda: [e for e in self.devices.acknowledged if e.kind != "conflict"])
        ):
            return False
        for options in ((), (), ("--propose-implicit",)):
            self.devices.send(rng.choice(sent), *options)
        other = deepcopy(rng.choice(sent).dataset)
        other.ImageComments = name = f"conflict-{len(self.conflicts)}"
        self.conflicts.append(Exam("conflict", other, save(other, self.hospital.folder / name)))
        self.devices.send(self.conflicts[-1])
        return True

    def fill_disk(self, rng):
        """To the last byte, since this run leaves the listener no reserve. It counts only if the
        service has run into it.
        """
        ballast, before = self.hospital.disk / "ballast", self._times_full()
        with ballast.open("wb", buffering=0) as file:

            def keep_full(then=lambda: False):
                with suppress(OSError):
                    os.posix_fallocate(
                        file.fileno(), file.seek(0, os.SEEK_END), shutil.disk_usage(ballast).free
                    )
                return then()

            keep_full()
            self._send_again(rng)
            struck = self._provoke(partial(keep_full, lambda: self._times_full() > before))
            _aim(keep_full, rng.uniform(2, 5))
        ballast.unlink()
        return struck

    def _times_full(self):
        return len(re.findall("No space left|waiting for room", self.hospital.log.read_text()))

    def restart_postgres(self, rng):
        self.hospital.postgres.crash()
        self._send_again(rng)
        _lasting(rng)
        self.hospital.postgres.start()
        return True

    def wipe_redis(self, rng):
        with redis.Redis.from_url(self.hospital.redis.url) as client:
            _aim(lambda: client.llen("octopacs"))
            if rng.random() < 0.5:
                return client.flushall()
        self.hospital.redis.close()
        _lasting(rng)
        return bool(self.hospital.redis.__enter__())

    def freeze_redis(self, rng):
        with _frozen(os.kill, self.hospital.redis.process.pid) as struck:
            time.sleep(rng.uniform(3, 6))
        return struck

    def _send_again(self, rng):
        if self.devices.acknowledged:
            self.devices.send(rng.choice(self.devices.acknowledged))

    def _provoke(self, moment):
        """Wait for it, and send a scan if it does not come."""
        if not (found := _aim(moment, 2)):
            self.devices.examine(1)
        return found or _aim(moment)

    def _kill(self, kill, pid):
        struck = pid and self._if_alive(pid) and _signal(kill, pid, signal.SIGKILL)
        self._killed.add(pid)
        return struck

    def _if_alive(self, pid):
        return pid if pid not in self._killed and _signal(os.kill, pid, 0) else None

    def _is_receiving(self):
        in_hand = [*self.hospital.data.glob("incoming/*"), *self.hospital.data.glob("marks/0-*")]
        return bool(in_hand)

    def _is_sending(self):
        last = self._first(
            select(DeliveryResponse).filter_by(transaction_uid=None).order_by(-DeliveryResponse.id)
        )
        return last and not last.answered_at

    def _running(self):
        """The process that has most lately begun a scan, and is still at it."""
        attempt = self._first(select(Attempt).filter_by(ended_at=None).order_by(-Attempt.id))
        return attempt and self._if_alive(_pid(attempt))

    def _writing(self):
        """One that has written a result's file, and may or may not have recorded it."""
        for mark in self.hospital.data.glob("marks/*-results-*"):
            scan_id, number = map(int, mark.name.split("-")[:2])
            attempt = self._first(select(Attempt).filter_by(scan_id=scan_id, number=number))
            if pid := attempt and self._if_alive(_pid(attempt)):
                return pid
        return None

    def _is_overtaken(self, pid):
        its = select(Attempt).where(Attempt.worker.endswith(f":{pid}")).order_by(-Attempt.id)
        attempt = self._first(its)
        scan = attempt and self._first(select(Scan).filter_by(id=attempt.scan_id))
        return scan and scan.attempt > attempt.number

    def _first(self, query):
        time.sleep(0.02)  # or we would keep SQLite to ourselves
        with suppress(SQLAlchemyError), self.hospital.database.begin() as session:
            return session.scalar(query.limit(1))


def _pid(attempt):
    return int(attempt.worker.rpartition(":")[2])


def _aim(moment, patience_s=_AIM_S):
    deadline = time.monotonic() + patience_s
    while not (found := moment()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found


def _lasting(rng):
    time.sleep(rng.uniform(1, 4))


def _signal(kill, pid, number):
    """Only ever to a process that this run has started."""
    with suppress(ProcessLookupError):
        kill(os.getpgid(pid) if kill is os.killpg else pid, number)
        return True
    return False


@contextmanager
def _frozen(kill, pid):
    try:
        yield _signal(kill, pid, signal.SIGSTOP)
    finally:
        _signal(kill, pid, signal.SIGCONT)
