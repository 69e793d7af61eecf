"""Stream audit rows as a table, as CSV or as JSON."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from io import StringIO
from itertools import chain, islice

from pydantic import BaseModel
from rich.cells import cell_len

from worker.audit.records import Record, format_time

_TABLE_ROWS = 1000  # the first rows, which set the widths of the columns
# Where a spreadsheet would see a formula. Some start a cell at each semicolon, even in quotes.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def render(kind: type[Record], records: Iterable[Record], form: Format) -> Iterator[str]:
    """Yield the output in pieces, so that a large export never has to fit in memory."""
    if form == Format.JSON:
        return _as_json(each.model_dump_json(indent=1, ensure_ascii=True) for each in records)
    rows = chain([list[object](kind.columns())], (list(map(_cell_value, e.row())) for e in records))
    return _as_csv(rows) if form == Format.CSV else _as_table(rows)


def printable(value: object) -> str:
    """Replace unprintable characters, so that a sender cannot send control codes to a terminal."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def _cell_value(value: object) -> object:
    """Flatten a field's value to fit one cell of a table or CSV file."""
    match value:
        case datetime():
            return format_time(value)
        case BaseModel():
            return value.model_dump_json()
        case dict():
            return json.dumps(value) if value else None
        case list():
            return ", ".join(map(str, value))
    return value


def _as_json(objects: Iterable[str]) -> Iterator[str]:
    """Join serialized objects into one JSON list."""
    yield "["
    for count, each in enumerate(objects):
        yield f"{',' if count else ''}\n{each}"
    yield "\n]\n"


def _as_csv(rows: Iterable[list[object]]) -> Iterator[str]:
    """Yield CSV lines, with an apostrophe before any text that would run as a formula."""
    for row in rows:
        cells = (_FORMULA.sub(r"\1'", printable(e)) if isinstance(e, str) else e for e in row)
        csv.writer(line := StringIO()).writerow(cells)
        yield line.getvalue()


def _as_table(rows: Iterable[list[object]]) -> Iterator[str]:
    """Yield aligned lines. Nothing is cut to fit the terminal, as a cut number would be wrong."""
    texts = ([printable(value) for value in row] for row in rows)
    first = list(islice(texts, _TABLE_ROWS))
    widths = [max(map(cell_len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, texts):
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip() + "\n"
