"""Read a table as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ai.core.errors import UserError

_SEPARATORS = ",;\t|"


def read_rows(table: Path, columns: tuple[str, ...]) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each row's place and cells. Rows above the header and empty rows are passed over."""
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise UserError(f"{table} is not UTF-8: save it as 'CSV UTF-8'.") from None
    first, separator, places = _find_header(lines, table, columns)
    # Strictly, or a quote that is never closed would swallow every later row.
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
    where = f"Line {first + 1} of {table}"
    try:
        for row in reader:
            if "".join(row).strip():
                yield where, {c: row[k].strip() if k < len(row) else "" for c, k in places.items()}
            where = f"Line {first + reader.line_num + 1} of {table}"
    except csv.Error as error:
        raise UserError(f"{where} has a quote that is not closed properly: {error}.") from None


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _find_header(
    lines: list[str], table: Path, columns: tuple[str, ...]
) -> tuple[int, str, dict[str, int]]:
    """The number of lines down to the header's end, its separator, and each column's place."""
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for row in reader:
                names = [_bare(cell) for cell in row]
                if all(names.count(_bare(column)) == 1 for column in columns):
                    return reader.line_num, separator, {c: names.index(_bare(c)) for c in columns}
    *first, last = columns
    wanted = f"columns {', '.join(first)} and {last}" if first else f"column {last}"
    raise UserError(f"{table} needs a header row with the {wanted}.")
