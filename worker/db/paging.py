"""Read many rows by key, in short transactions. None is open while the caller works, so a reader
that stalls holds up no C-STORE.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Boolean, ColumnElement, Select, func, select, true
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import InstrumentedAttribute
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from worker.db.engine import Database

PAGE = 200
_SPAN = 10_000
_WRITERS_POLL_S = 0.11  # SQLite's own longest pause between tries at a lock, and a little

T = TypeVar("T")


def pages(
    database: Database, query: Select[T], key: InstrumentedAttribute[Any]
) -> Iterator[Sequence[T]]:
    """The key is unique among the query's rows."""
    first = page_query = query.add_columns(key).order_by(key).limit(PAGE)
    while True:
        with database.begin() as session:
            page = session.execute(page_query).all()
        if page:
            yield [row[0] for row in page]
        if len(page) < PAGE:
            return
        page_query = first.where(key > page[-1][-1])


def rows(database: Database, query: Select[T], key: InstrumentedAttribute[Any]) -> Iterator[T]:
    return chain.from_iterable(pages(database, query, key))


def spans(database: Database, key: InstrumentedAttribute[int]) -> Iterator[ColumnElement[bool]]:
    """To count a whole table by, a transaction each. Only SQLite's writers wait for a reader."""
    with database.begin() as session:
        is_sqlite = session.get_bind().dialect.name == "sqlite"
        last = session.scalar(select(func.max(key))) or 0
    if not is_sqlite or last <= _SPAN:
        yield true()
        return
    for start in range(0, last, _SPAN):
        began = time.monotonic()
        yield key.between(start + 1, start + _SPAN)
        time.sleep(min(time.monotonic() - began, _WRITERS_POLL_S))


class Likely(FunctionElement[bool]):
    """A condition that most rows meet. By its index, each page would sort all of them again."""

    type, inherit_cache, _is_implicitly_boolean = Boolean(), True, True


@compiles(Likely)
def _as_it_is(element: Likely, compiler: SQLCompiler, **options: Any) -> str:
    hint = "likely" if compiler.dialect.name == "sqlite" else ""
    return f"{hint}({compiler.process(element.clauses, **options)})"
