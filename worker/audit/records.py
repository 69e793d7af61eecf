"""Base classes and shared fields of the rows that audit queries return."""

from __future__ import annotations

from datetime import datetime
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, PlainSerializer, WithJsonSchema

if TYPE_CHECKING:
    from worker.db.tables import Scan


def format_time(moment: datetime) -> str:
    """Format a time as ISO 8601, to the second."""
    return moment.isoformat(timespec="seconds")


Time = Annotated[
    datetime,
    PlainSerializer(format_time),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]


class Record(BaseModel, frozen=True, defer_build=True):
    """One row of an audit query's output."""

    # For tables and CSV: each heading, and the dotted path to its value. By default, every field.
    COLUMNS: ClassVar[dict[str, str]] = {}

    @classmethod
    def columns(cls) -> dict[str, str]:
        """Map each heading of a table or CSV file to the dotted path of its value."""
        shown = (name for name, field in cls.model_fields.items() if not field.exclude)
        return cls.COLUMNS or {name: name for name in shown}

    def row(self) -> list[object]:
        """Return the values in the order of `columns`."""
        return [reduce(_lookup, path.split("."), self) for path in self.columns().values()]

    def scan_ids(self) -> list[int]:
        """Return the scans whose patient data this row reveals, for the audit trail."""
        return []


class ScanRecord(Record, frozen=True):
    """A row that reveals the patient data of one scan."""

    scan: int

    def scan_ids(self) -> list[int]:
        return [self.scan]


class Patient(BaseModel, frozen=True, defer_build=True):
    """The patient's ID, issuer and name, as recorded with a scan, and the scan's patient record."""

    id: str
    issuer: str
    name: str
    record: int

    @classmethod
    def of(cls, scan: Scan) -> Patient:
        return cls(
            id=scan.patient_id,
            issuer=scan.patient_id_issuer,
            name=scan.patient_name,
            record=scan.record_id,
        )


class Study(BaseModel, frozen=True, defer_build=True):
    """The study's UID, date and accession number, as recorded with a scan."""

    uid: str
    date: str
    accession: str

    @classmethod
    def of(cls, scan: Scan) -> Study:
        return cls(
            uid=scan.study_instance_uid, date=scan.study_date, accession=scan.accession_number
        )


def join_notes(*sentences: str | None) -> str:
    """Join sentences with spaces, leaving out empty and repeated ones."""
    return " ".join(dict.fromkeys(filter(None, sentences)))


def as_hex(status: int | None) -> str | None:
    """Format a DICOM status as the standard writes it, such as 0xA700."""
    return None if status is None else f"0x{status:04X}"


def _lookup(value: Any, name: str) -> Any:
    """Follow one step of a dotted path, by key or attribute. None stays None."""
    if value is None:
        return None
    return value.get(name) if isinstance(value, dict) else getattr(value, name)
