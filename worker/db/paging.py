"""Keyset pagination in short transactions. None is open while the caller works, so a stalled reader
cannot block a C-STORE.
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

PAGE_SIZE = 200
_SPAN = 10_000
_MAX_PAUSE_S = 0.11  # just over SQLite's longest busy-wait, so a waiting writer gets the lock

T = TypeVar("T")


def iter_pages(
    database: Database, query: Select[T], key: InstrumentedAttribute[Any]
) -> Iterator[Sequence[T]]:
    """Yield the query's rows a page at a time, ordered by `key`, which must be unique in them."""
    first = page_query = query.add_columns(key).order_by(key).limit(PAGE_SIZE)
    while True:
        with database.begin() as session:
            page = session.execute(page_query).all()
        if page:
            yield [row[0] for row in page]
        if len(page) < PAGE_SIZE:
            return
        page_query = first.where(key > page[-1][-1])


def iter_rows(database: Database, query: Select[T], key: InstrumentedAttribute[Any]) -> Iterator[T]:
    """Yield the query's rows one by one, fetching them with `iter_pages`."""
    return chain.from_iterable(iter_pages(database, query, key))


def iter_by_id(
    database: Database, query: Select[T], key: InstrumentedAttribute[int], numbers: Sequence[int]
) -> Iterator[T]:
    """Yield the query's rows among these sorted IDs, a page to a transaction."""
    for start in range(0, len(numbers), PAGE_SIZE):
        with database.begin() as session:
            among = key.in_(numbers[start : start + PAGE_SIZE])
            page = session.scalars(query.where(among).order_by(key)).all()
        yield from page


def iter_id_ranges(
    database: Database, key: InstrumentedAttribute[int]
) -> Iterator[ColumnElement[bool]]:
    """Yield conditions that split a table into ID ranges, to aggregate in one transaction each.

    A reader blocks SQLite's writers, so this pauses between ranges. PostgreSQL gets one range.
    """
    with database.begin() as session:
        is_sqlite = session.get_bind().dialect.name == "sqlite"
        last = session.scalar(select(func.max(key))) or 0
    if not is_sqlite or last <= _SPAN:
        yield true()
        return
    for start in range(0, last, _SPAN):
        began = time.monotonic()
        yield key.between(start + 1, start + _SPAN)
        time.sleep(min(time.monotonic() - began, _MAX_PAUSE_S))


class Likely(FunctionElement[bool]):
    """Tells SQLite's planner that most rows meet a condition, so that it skips that index. Through
    the index, every page would sort all the matching rows again.
    """

    type, inherit_cache, _is_implicitly_boolean = Boolean(), True, True


@compiles(Likely)
def _compile_likely(element: Likely, compiler: SQLCompiler, **options: Any) -> str:
    hint = "likely" if compiler.dialect.name == "sqlite" else ""
    return f"{hint}({compiler.process(element.clauses, **options)})"
