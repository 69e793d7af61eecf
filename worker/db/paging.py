"""Read many rows by key, in short transactions. None is open while the caller works, so a reader
that stalls holds up no C-STORE.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute

from worker.db.engine import Database

PAGE = 200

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
