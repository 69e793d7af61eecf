"""Each role says in the database that it is alive, since the embedded broker cannot be pinged."""

import os
import socket
from collections import Counter
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from worker.core.enums import Role
from worker.db.engine import Database, now
from worker.db.tables import Heartbeat

EVERY_S = 10
_SILENCE = timedelta(seconds=45)


def beat(database: Database, role: Role) -> None:
    with database.begin() as session:
        moment = now(session)
        session.execute(delete(Heartbeat).where(Heartbeat.seen_at < moment - 10 * _SILENCE))
        _forget_us(session)
        session.add(
            Heartbeat(role=role, host=socket.gethostname(), pid=os.getpid(), seen_at=moment)
        )


def leave(database: Database) -> None:
    with database.begin() as session:
        _forget_us(session)


def alive(session: Session, *, here: bool = False) -> Counter[str]:
    seen = select(Heartbeat.role).where(Heartbeat.seen_at > now(session) - _SILENCE)
    return Counter(session.scalars(seen.filter_by(host=socket.gethostname()) if here else seen))


def _forget_us(session: Session) -> None:
    session.execute(delete(Heartbeat).filter_by(host=socket.gethostname(), pid=os.getpid()))
