"""Read a manifest: a CSV table that says whose each file is, and what its format leaves out."""

import datetime
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ai.core.errors import UserError
from ai.core.tables import has_columns, read_rows
from dicom_io.reading.acquisition import MAX_AGE
from dicom_io.reading.demographics import parse_sex
from dicom_io.reading.exports import Geometry, Side
from dicom_io.reading.header import AXIAL_MM, EYES, LATERAL_MM, as_date
from dicom_io.reading.images import AXES

EMPTY_CELLS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
# The headings that each of these columns may have. Of several in one table, the first counts.
PATH_COLUMNS = ("path", "source", "file")
GROUP_COLUMNS = ("label", "group", "diagnosis", "dx", "class", "ms", "labels")
AGE_COLUMNS = ("age", "age (years)", "age years")
_NAMES = (
    dict.fromkeys(GROUP_COLUMNS, "group")
    | dict.fromkeys(AGE_COLUMNS, "age")
    | dict.fromkeys(("eye", "laterality"), "eye")
)
_ONE_SCAN = re.compile(r"(.+)#([1-9]\d*)")


class ManifestRow(Geometry, frozen=True):
    """What a manifest says of a scan. A cell that is empty or absent keeps its default."""

    subject: str = ""
    visit: str = ""
    group: str = ""
    date: datetime.date | None = None
    birth_date: datetime.date | None = None
    age: float | None = None
    sex: str = ""
    manufacturer: str = ""
    axes: tuple[str, ...] | None = None

    @property
    def geometry(self) -> Geometry:
        return Geometry(**self.model_dump(include=set(Geometry.model_fields)))


@dataclass(frozen=True)
class Manifest:
    """A manifest's cells, by the absolute path that each row names and the number of its scan."""

    rows: dict[tuple[Path, int | None], dict[str, Any]] = field(default_factory=dict)
    lines: dict[tuple[Path, int | None], str] = field(default_factory=dict)  # for messages

    def lists(self, path: Path) -> bool:
        return bool(self.rows) and (real_path(path), None) in self.rows

    def row_for(self, path: Path, number: int | None = None) -> ManifestRow:
        """Join the rows of a scan's folders, of its file and of its number. The last one wins."""
        cells: dict[str, Any] = {}
        if self.rows:
            folders = [(real_path(each), None) for each in reversed(path.absolute().parents)]
            for key in (*folders, (real_path(path), None), (real_path(path), number or 1)):
                cells |= self.rows.get(key, {})
        return ManifestRow(**cells)


def read_manifest(table: Path, folders: Sequence[Path] = ()) -> Manifest:
    """Read a manifest. A path is relative to its folder, or else to one of `folders`.

    Raise UserError, naming the line and the column, for a cell that cannot be understood.
    """
    named_by = next((each for each in PATH_COLUMNS if has_columns(table, (each,))), "path")
    manifest = Manifest()
    for where, cells in read_rows(table, (named_by,), (*(_NAMES | _PARSERS),)):
        if not (name := cells.pop(named_by)):
            raise UserError(f"{where} has no {named_by}.")
        try:
            key = _locate(name.replace("\\", "/"), [table.parent, *folders])
        except (ValueError, OSError):
            raise UserError(f"{where} has {name!r}, which cannot be a path here.") from None
        if key in manifest.rows:
            raise UserError(f"{where} names {name} a second time: remove one of the rows.")
        manifest.rows[key], manifest.lines[key] = _parse(where, cells), where
    if manifest.rows and not any(path.exists() for path, _ in manifest.rows):
        raise UserError(
            f"No file that {table} lists is there, such as {next(iter(manifest.rows))[0]}. Write "
            "each path as it is from the manifest's folder."
        )
    return manifest


def real_path(path: Path) -> Path:
    """Resolve a path. Unlike `Path.resolve` before Python 3.13, this accepts a loop of links."""
    return Path(os.path.realpath(path))


def _locate(name: str, folders: Sequence[Path]) -> tuple[Path, int | None]:
    readings: list[tuple[str, int | None]] = [(name, None)]
    if numbered := _ONE_SCAN.fullmatch(name):
        readings.append((numbered[1], int(numbered[2])))
    found = [(real_path(base / file), number) for base in folders for file, number in readings]
    return next((each for each in found if each[0].exists()), found[0])


def _parse(where: str, cells: dict[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for column, cell in cells.items():
        parse, advice = _PARSERS[name := _NAMES.get(column, column)]
        # Every scan with the subject "NA" would be one person's. A group may be called "none".
        if not cell or (name != "group" and cell.casefold() in EMPTY_CELLS):
            continue
        if not (value := parse(cell)):
            raise UserError(f"{where} has {cell!r} in the column {column}: write {advice}.")
        values.setdefault(name, value)
    return values


def _number(low: float, high: float, unit: str, cell: str) -> float | None:
    found = re.fullmatch(rf"\+?(\d*[.,]?\d+(?:e[+-]?\d+)?)\s*(?:{unit})?", cell.casefold())
    return value if found and low <= (value := float(found[1].replace(",", "."))) <= high else None


def parse_age(cell: str) -> float | None:
    """Parse an age in years, as people write it and as DICOM does: 045Y."""
    return _number(0, MAX_AGE, "y|yrs?|years?", cell) or None


def _millimeters(low: float, high: float) -> tuple[Callable[[str], Any], str]:
    return partial(_number, low, high, "mm"), f"millimetres, from {low} to {high}"


def _date(cell: str) -> datetime.date | None:
    """Parse a date with the year first, or with points and the day first."""
    return as_date(re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1", cell))


def _axes(cell: str) -> tuple[str, ...] | None:
    names = tuple(re.findall("[a-z]+", cell.casefold().replace("b-scans", "bscans")))
    return names if sorted(names) == sorted(AXES) else None


_EYES = EYES | {"RIGHT": EYES["R"], "LEFT": EYES["L"]}
_SIDE = (lambda cell: Side.__members__.get(cell.upper())), f"one of {', '.join(Side)}"
_DATE = _date, "the year first, as in 2026-01-31"
# Each column's parser, which returns None for a cell that it refuses, and what to write instead.
_PARSERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "subject": (str, ""),
    "visit": (str, ""),
    "group": (str, ""),
    "manufacturer": (str, ""),
    "date": _DATE,
    "birth_date": _DATE,
    "age": (parse_age, "it in years"),
    "sex": (parse_sex, "F, M or O"),
    "eye": (lambda cell: _EYES.get(cell.upper()), "R or L"),
    "axial_mm": _millimeters(*AXIAL_MM),
    "lateral_mm": _millimeters(*LATERAL_MM),
    "between_mm": _millimeters(0.002, 1),
    "first_column": _SIDE,
    "first_bscan": _SIDE,
    "axes": (_axes, "bscans, rows and columns, in the array's order"),
}
