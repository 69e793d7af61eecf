"""Read a cohort table: a path, a subject and a label for each scan."""

import csv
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
    first, separator, positions = _find_header(lines, table)
    reader = csv.reader(lines[first + 1 :], delimiter=separator, skipinitialspace=True)
    entries: dict[Path, Entry] = {}
    for row in reader:
        if not "".join(row).strip():
            continue
        where = f"Line {first + 1 + reader.line_num} of {table}"
        path, subject, label = (row[k].strip() if k < len(row) else "" for k in positions)
        if not (path and subject):
            raise UserError(f"{where} needs a path and a subject.")
        if label.casefold() not in _HAS_MS:
            raise UserError(f"{where} has the label {label!r}: write 'ms' or 'healthy'.")
        scan = (table.parent / path.replace("\\", "/")).resolve()
        if scan in entries:
            raise UserError(f"{where} names {path} a second time.")
        entries[scan] = Entry(scan, subject.casefold(), _HAS_MS[label.casefold()])
    return list(entries.values())


def _find_header(lines: list[str], table: Path) -> tuple[int, str, list[int]]:
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = [cell.strip().strip('"').strip().casefold() for cell in line.split(separator)]
            if all(names.count(column) == 1 for column in _COLUMNS):
                return number, separator, [names.index(column) for column in _COLUMNS]
    raise UserError(f"{table} needs a header row with the columns path, subject and label.")
