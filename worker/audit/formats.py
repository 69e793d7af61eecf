"""Print audit records as a table, as CSV or as JSON."""

import csv
import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from functools import reduce
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

Record = dict[str, Any]

# A heading, and the keys that lead to its value.
SCAN_COLUMNS = {
    "scan": "scan",
    "received_at": "received_at",
    "sender": "sender",
    "patient_id": "patient.id",
    "accession": "study.accession",
    "state": "state",
    "delivery": "delivery.state",
}
RESULT_COLUMNS = {
    "scan": "scan",
    "patient_id": "patient.id",
    "study_date": "study.date",
    "eye": "eye",
    "outcome": "outcome",
    "center_um": "thickness_um.total.center",
    "gcipl_um": "thickness_um.GCIPL.annulus",
    "irf_nl": "fluid_nl.IRF",
    "srf_nl": "fluid_nl.SRF",
    "ped_nl": "fluid_nl.PED",
    "ms": "ms.outcome",
    "ms_score": "ms.score",
    "delivery": "delivery.state",
}
COMPARISON_COLUMNS = {
    "comparison": "comparison",
    "patient_id": "patient.id",
    "study_date": "study.date",
    "right_scan": "right_scan",
    "left_scan": "left_scan",
    "right_um": "right_um",
    "left_um": "left_um",
    "difference_um": "difference_um",
    "verdict": "verdict",
    "superseded": "superseded",
    "delivery": "delivery.state",
}
REFUSAL_COLUMNS = {
    key: key for key in ("first_at", "last_at", "count", "ae_title", "address", "status")
}
_FORMULA_STARTS = ("=", "+", "-", "@")


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def write(records: Iterable[Record], columns: dict[str, str], form: Format) -> None:
    if form == Format.JSON:
        write_json(records)
        return
    heading = [*columns, "notes"]
    rows = ([*(_at(r, keys) for keys in columns.values()), _notes(r)] for r in records)
    if form == Format.CSV:
        writer = csv.writer(sys.stdout)
        writer.writerow(heading)
        writer.writerows(map(_spreadsheet_safe, row) for row in rows)
    else:
        _write_table(heading, rows)


def write_json(records: Iterable[Record]) -> None:
    """One list, streamed."""
    print("[", end="")
    for count, record in enumerate(records):
        print("," if count else "", json.dumps(record, indent=1), sep="\n", end="")
    print("\n]")


def printable(value: object) -> str:
    """A sender's text must not reach a terminal as control codes."""
    return "".join(
        c if c.isprintable() else "\ufffd" for c in ("" if value is None else str(value))
    )


def _write_table(heading: list[str], rows: Iterable[list[Any]]) -> None:
    table = Table(*(Column(name, no_wrap=True) for name in heading), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
    # Wide enough for anything: a number cut short to fit the terminal would be a wrong one.
    console = Console(width=10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _at(record: Record, keys: str) -> Any:
    return reduce(lambda value, key: value and value[key], keys.split("."), record)


def _notes(record: Record) -> str:
    """Why there is no result, what holds up delivery, and what this row's numbers are worth."""
    errors = [each["error"] for each in record.get("delivery", {}).get("objects", [])]
    accuracy, notice = record.get("ms", {}).get("accuracy"), record.get("notice")
    said = record.get("reason"), record.get("text")
    notes = [*said, *errors, *record.get("cautions", []), accuracy, notice]
    return " ".join(dict.fromkeys(filter(None, notes)))


def _spreadsheet_safe(value: object) -> object:
    if not isinstance(value, str):
        return value
    value = printable(value)
    return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
