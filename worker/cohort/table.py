"""Read a cohort table: a path, a subject and a label for each scan."""

from dataclasses import dataclass
from pathlib import Path

from ai.errors import UserError
from ai.tables import read_rows

_COLUMNS = ("path", "subject", "label")
_HAS_MS = {"ms": True, "healthy": False, "control": False, "hc": False}


@dataclass(frozen=True)
class Entry:
    path: Path
    subject: str
    has_ms: bool


def read_table(table: Path) -> list[Entry]:
    """Paths start at the table's folder."""
    entries: dict[Path, Entry] = {}
    for where, row in read_rows(table, _COLUMNS):
        path, subject, label = row.values()
        if not (path and subject):
            raise UserError(f"{where} needs a path and a subject.")
        if label.casefold() not in _HAS_MS:
            raise UserError(f"{where} has the label {label!r}: write 'ms' or 'healthy'.")
        scan = (table.parent / path.replace("\\", "/")).resolve()
        if scan in entries:
            raise UserError(f"{where} names {path} a second time.")
        entries[scan] = Entry(scan, subject.casefold(), _HAS_MS[label.casefold()])
    return list(entries.values())
