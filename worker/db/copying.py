"""Copy a database for backup and restore, from and to either SQLite or PostgreSQL."""

import sqlite3
from contextlib import ExitStack, closing

from sqlalchemy import URL, Connection, func, select

from worker.db.engine import make_engine
from worker.db.migrate import upgrade
from worker.db.tables import Heartbeat, Login, Table, Token

_PAGE_SIZE = 1000
# Short-lived rows. In particular, a restore must not revive a token revoked since the backup.
_NOT_COPIED = {each.__tablename__ for each in (Heartbeat, Token, Login)}
_TABLES = [each for each in Table.metadata.sorted_tables if each.name not in _NOT_COPIED]


def snapshot(source: URL, target: URL) -> None:
    """Write a consistent snapshot of the database into a new SQLite file."""
    if source.get_backend_name() != "sqlite":
        upgrade(target)
        copy_rows(source, target)
        return
    # SQLite's backup API blocks writers for far less time than copying rows does.
    with (
        closing(sqlite3.connect(str(source.database), timeout=60)) as live,
        closing(sqlite3.connect(str(target.database))) as copy,
    ):
        live.backup(copy)


def copy_rows(source: URL, target: URL) -> None:
    """Copy all rows but heartbeats, tokens and logins, in one transaction at each end."""
    with ExitStack() as stack:
        reader, writer = (_connect(stack, url) for url in (source, target))
        if reader.dialect.name == "postgresql":
            reader.execution_options(isolation_level="REPEATABLE READ")
        for table in _TABLES:
            paged, last_id = select(table).order_by(table.c.id).limit(_PAGE_SIZE), 0
            while rows := reader.execute(paged.where(table.c.id > last_id)).mappings().all():
                writer.execute(table.insert(), [dict(row) for row in rows])
                last_id = rows[-1]["id"]
            if last_id and writer.dialect.name == "postgresql":
                sequence = func.pg_get_serial_sequence(table.name, "id")
                writer.execute(select(func.setval(sequence, last_id)))
        writer.commit()


def is_empty(url: URL) -> bool:
    """Whether every table that `copy_rows` fills is empty."""
    with ExitStack() as stack:
        connection = _connect(stack, url)
        return not any(connection.scalar(select(each.c.id).limit(1)) for each in _TABLES)


def _connect(stack: ExitStack, url: URL) -> Connection:
    engine = make_engine(url)
    stack.callback(engine.dispose)
    return stack.enter_context(engine.connect())
