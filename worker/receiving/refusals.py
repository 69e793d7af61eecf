"""Record the connections, associations and requests that the listener refused."""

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

_MAX_KEYS = 100  # distinct ones in an hour; any more are counted together as `_OTHERS`
_HOUR = timedelta(hours=1)


@dataclass(frozen=True)
class _Key:
    """The caller and reason by which refusals are grouped and counted."""

    ae_title: str
    address: str
    reason: str
    status: int | None


_OTHERS = _Key("", "", "More callers or reasons than are listed one by one.", None)


class RefusalRecorder:
    """Counts refusals in memory and writes them to the database in batches, so that neither a flood
    of them nor a database that is down slows the listener.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._lock, self._pending = database, Lock(), Counter[_Key]()
        self._not_before = 0.0

    def note(self, caller: Caller, reason: str, status: int | None) -> None:
        """Count a refusal, and log it unless one like it is already waiting to be recorded."""
        key = _Key(caller.ae_title, caller.address, reason, status)
        with self._lock:
            if key not in self._pending and len(self._pending) >= _MAX_KEYS:
                key = _OTHERS
            if key not in self._pending:
                log_refusal(caller, reason, status)
            self._pending[key] += 1

    def record_when_due(self) -> None:
        """Call `record`, rate-limited to one trail event a second: the trail is never pruned."""
        if time.monotonic() >= self._not_before:
            self.record()

    def record(self) -> None:
        """Write the waiting counts to the `refusals` table and the trail. After an error they stay
        in memory for the next call.
        """
        with self._lock:
            batch = self._pending.copy()
        if not batch:
            return
        with self._database.begin() as session:
            moment = now(session)
            recent = session.scalars(select(Refusal).where(Refusal.first_at > moment - _HOUR))
            rows = {_Key(r.ae_title, r.address, r.reason, r.status): r for r in recent}
            for given, count in batch.items():
                key = given if given in rows or len(rows) < _MAX_KEYS else _OTHERS
                if key not in rows:
                    rows[key] = Refusal(**asdict(key), first_at=moment, count=0)
                    session.add(rows[key])
                rows[key].last_at, rows[key].count = moment, rows[key].count + count
                caller = Actor(given.ae_title, Via.DICOM, given.address)
                record_event(session, Action.REFUSAL, by=caller, count=count, status=given.status)
        self._not_before = time.monotonic() + len(batch)
        with self._lock:
            self._pending -= batch
