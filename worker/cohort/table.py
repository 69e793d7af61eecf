"""Read a cohort table: a path, a subject and a label for each scan."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ai.errors import UserError

_COLUMNS = ("path", "subject", "label")
_HAS_MS = {"ms": True, "healthy": False}
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Entry:
    path: Path
    subject: str
    has_ms: bool


def read_table(table: Path) -> list[Entry]:
    """Paths start at the table's folder. Rows above the header and empty rows are passed over."""
    try:
        lines = table.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    except UnicodeDecodeError:
        raise UserError(f"{table} is not UTF-8: save it as 'CSV UTF-8'.") from None
    entries: dict[Path, Entry] = {}
    for where, (path, subject, label) in _rows(lines, table):
        if not (path and subject):
            raise UserError(f"{where} needs a path and a subject.")
        if label.casefold() not in _HAS_MS:
            raise UserError(f"{where} has the label {label!r}: write 'ms' or 'healthy'.")
        scan = (table.parent / path.replace("\\", "/")).resolve()
        if scan in entries:
            raise UserError(f"{where} names {path} a second time.")
        entries[scan] = Entry(scan, subject.casefold(), _HAS_MS[label.casefold()])
    return list(entries.values())


def _rows(lines: list[str], table: Path) -> Iterator[tuple[str, list[str]]]:
    first, separator, positions = _find_header(lines, table)
    # Strictly, or a quote that is never closed would swallow every later row.
    reader = csv.reader(lines[first:], delimiter=separator, skipinitialspace=True, strict=True)
    where = f"Line {first + 1} of {table}"
    try:
        for row in reader:
            if "".join(row).strip():
                yield where, [row[k].strip() if k < len(row) else "" for k in positions]
            where = f"Line {first + reader.line_num + 1} of {table}"
    except csv.Error as error:
        raise UserError(f"{where} has a quote that is not closed properly: {error}.") from None


def _find_header(lines: list[str], table: Path) -> tuple[int, str, list[int]]:
    """The number of lines down to the header's end, its separator, and each column's place."""
    for separator in _SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            for row in reader:
                names = [cell.strip().casefold() for cell in row]
                if all(names.count(column) == 1 for column in _COLUMNS):
                    return reader.line_num, separator, [names.index(column) for column in _COLUMNS]
    raise UserError(f"{table} needs a header row with the columns path, subject and label.")
