"""Record refusals. They wait in memory, so that neither a flood nor a dead database slows us."""

import time
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import timedelta
from threading import Lock

from sqlalchemy import select

from dicom_io.network.callers import Caller, log_refusal
from worker.db.engine import Database, now
from worker.db.tables import Refusal
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import record_event

_MOST_KINDS = 100  # in an hour; any more are only counted
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class _Kind:
    ae_title: str
    address: str
    reason: str
    status: int | None


_OTHERS = _Kind("", "", "More callers or reasons than are listed one by one.", None)


class Refusals:
    def __init__(self, database: Database) -> None:
        self._database, self._lock, self._waiting = database, Lock(), Counter[_Kind]()
        self._not_before = 0.0

    def note(self, caller: Caller, reason: str, status: int | None) -> None:
        kind = _Kind(caller.ae_title, caller.address, reason, status)
        with self._lock:
            if kind not in self._waiting and len(self._waiting) >= _MOST_KINDS:
                kind = _OTHERS
            if kind not in self._waiting:
                log_refusal(caller, reason, status)
            self._waiting[kind] += 1

    def record_when_due(self) -> None:
        """The trail is kept for good, so a flood may add only an event a second to it."""
        if time.monotonic() >= self._not_before:
            self.record()

    def record(self) -> None:
        with self._lock:
            taken = self._waiting.copy()
        if not taken:
            return
        with self._database.begin() as session:
            moment = now(session)
            recent = session.scalars(select(Refusal).where(Refusal.first_at > moment - _HOUR))
            rows = {_Kind(r.ae_title, r.address, r.reason, r.status): r for r in recent}
            for given, count in taken.items():
                kind = given if given in rows or len(rows) < _MOST_KINDS else _OTHERS
                if kind not in rows:
                    rows[kind] = Refusal(**asdict(kind), first_at=moment, count=0)
                    session.add(rows[kind])
                rows[kind].last_at, rows[kind].count = moment, rows[kind].count + count
                caller = Actor(given.ae_title, Via.DICOM, given.address)
                record_event(session, Action.REFUSAL, by=caller, count=count, status=given.status)
        self._not_before = time.monotonic() + len(taken)
        with self._lock:
            self._waiting -= taken
