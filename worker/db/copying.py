"""Copy every row, between SQLite and PostgreSQL alike."""

import sqlite3
from contextlib import ExitStack, closing

from sqlalchemy import URL, Connection, func, select

from worker.db.engine import make_engine
from worker.db.migrate import upgrade
from worker.db.tables import Heartbeat, Login, Table, Token

_PAGE = 1000
# A token that was revoked since a backup must not come back with it.
_PASSING = {each.__tablename__ for each in (Heartbeat, Token, Login)}
_TABLES = [each for each in Table.metadata.sorted_tables if each.name not in _PASSING]


def snapshot(source: URL, target: URL) -> None:
    """Into a new SQLite file, as of one moment."""
    if source.get_backend_name() != "sqlite":
        upgrade(target)
        copy_rows(source, target)
        return
    # By pages, which holds up writers for far less time.
    with (
        closing(sqlite3.connect(str(source.database), timeout=60)) as live,
        closing(sqlite3.connect(str(target.database))) as copy,
    ):
        live.backup(copy)


def copy_rows(source: URL, target: URL) -> None:
    """In one transaction at each end."""
    with ExitStack() as stack:
        reading, writing = (_connected(stack, url) for url in (source, target))
        if reading.dialect.name == "postgresql":
            reading.execution_options(isolation_level="REPEATABLE READ")
        for table in _TABLES:
            paged, after = select(table).order_by(table.c.id).limit(_PAGE), 0
            while rows := reading.execute(paged.where(table.c.id > after)).mappings().all():
                writing.execute(table.insert(), [dict(row) for row in rows])
                after = rows[-1]["id"]
            if after and writing.dialect.name == "postgresql":
                sequence = func.pg_get_serial_sequence(table.name, "id")
                writing.execute(select(func.setval(sequence, after)))
        writing.commit()


def is_empty(url: URL) -> bool:
    with ExitStack() as stack:
        connection = _connected(stack, url)
        return not any(connection.scalar(select(each.c.id).limit(1)) for each in _TABLES)


def _connected(stack: ExitStack, url: URL) -> Connection:
    engine = make_engine(url)
    stack.callback(engine.dispose)
    return stack.enter_context(engine.connect())
