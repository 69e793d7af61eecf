"""Heartbeats that each role writes to the database, since the embedded broker has no ping."""

import os
import socket
from collections import Counter
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.core.enums import Role
from worker.db.engine import Database, now
from worker.db.tables import Heartbeat

INTERVAL_S = 10
_TIMEOUT = timedelta(seconds=45)


def beat(database: Database, role: Role) -> None:
    """Record that this process is alive, and delete the heartbeats of long-dead processes."""
    with database.begin() as session:
        moment = now(session)
        is_plausible = Heartbeat.seen_at.between(moment - 10 * _TIMEOUT, moment + _TIMEOUT)
        session.execute(delete(Heartbeat).where(~is_plausible))
        _delete_own(session)
        session.add(
            Heartbeat(role=role, host=socket.gethostname(), pid=os.getpid(), seen_at=moment)
        )


def deregister(database: Database) -> None:
    """Delete this process's heartbeat at shutdown, so that it stops counting as alive at once."""
    with database.begin() as session:
        _delete_own(session)


def count_alive(session: Session, *, here: bool = False) -> Counter[str]:
    """Count the processes with a recent heartbeat, by role. With `here`, only on this host."""
    moment = now(session)  # a heartbeat in the future is from before the clock stepped back
    is_recent = Heartbeat.seen_at.between(moment - _TIMEOUT, moment + _TIMEOUT)
    seen = select(Heartbeat.role).where(is_recent)
    return Counter(session.scalars(seen.filter_by(host=socket.gethostname()) if here else seen))


def _delete_own(session: Session) -> None:
    session.execute(delete(Heartbeat).filter_by(host=socket.gethostname(), pid=os.getpid()))
