"""Connect to PostgreSQL with a limit on how long it may take to answer."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from sqlalchemy import URL, Engine, create_engine, event

T = TypeVar("T")

_MAX_CONNECT_S = 10
_KEEPALIVE = {"keepalives_idle": 30, "tcp_user_timeout": 60_000}  # for a host that has gone


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that is frozen. TCP cannot tell, since its kernel still answers, and
    the server's own statement timeout is frozen with it.
    """

    answer_s: float | None = None

    def wait(self, gen: Generator[Any, Any, T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._limited(gen) if self.answer_s else gen, *args, **kwargs)

    def _limited(self, operation: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Pass on an operation's waits. psycopg resumes it ten times a second, ready or not."""
        assert self.answer_s
        deadline, ready = time.monotonic() + self.answer_s, None
        try:
            while True:
                ready = yield operation.send(ready)
                if not ready and time.monotonic() > deadline:
                    self.pgconn.finish()
                    raise psycopg.OperationalError("PostgreSQL did not answer in time.")
        except StopIteration as done:
            result: T = done.value
            return result


def make_pg_engine(url: URL, answer_s: float | None) -> Engine:
    """Create an engine that waits at most `answer_s` to connect, and for each statement."""
    connect_s = round(min(answer_s or _MAX_CONNECT_S, _MAX_CONNECT_S))
    engine = create_engine(
        url,
        hide_parameters=True,
        pool_pre_ping=True,
        max_overflow=40,  # for each of the listener's associations: none may queue for a connection
        connect_args=_KEEPALIVE | {"connect_timeout": connect_s},
    )

    @event.listens_for(engine, "do_connect")
    def open_connection(dialect: object, record: object, args: Any, options: Any) -> _Connection:
        connection = _Connection.connect(*args, **options)
        connection.answer_s = answer_s
        # Without this timeout, a frozen process would hold its locks for ever.
        connection.execute("SET idle_in_transaction_session_timeout = '2min'")
        connection.commit()
        return connection

    return engine
