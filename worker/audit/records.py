"""What every answer is made of."""

from datetime import datetime
from functools import reduce
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, PlainSerializer, WithJsonSchema

from worker.db.tables import Scan


def written(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds")


Time = Annotated[
    datetime, PlainSerializer(written), WithJsonSchema({"type": "string", "format": "date-time"})
]


class Record(BaseModel, frozen=True, defer_build=True):
    """One row of an answer."""

    # A table's headings, and the names that lead to each value. By default, every field.
    COLUMNS: ClassVar[dict[str, str]] = {}

    @classmethod
    def columns(cls) -> dict[str, str]:
        shown = (name for name, field in cls.model_fields.items() if not field.exclude)
        return cls.COLUMNS or {name: name for name in shown}

    def row(self) -> list[object]:
        return [reduce(_inside, path.split("."), self) for path in self.columns().values()]

    def about(self) -> list[int]:
        """The scans of which it gives patient data away."""
        return []


class AboutScan(Record, frozen=True):
    scan: int

    def about(self) -> list[int]:
        return [self.scan]


class Patient(BaseModel, frozen=True):
    id: str
    issuer: str
    name: str

    @classmethod
    def of(cls, scan: Scan) -> "Patient":
        return cls(id=scan.patient_id, issuer=scan.patient_id_issuer, name=scan.patient_name)


class Study(BaseModel, frozen=True):
    uid: str
    date: str
    accession: str

    @classmethod
    def of(cls, scan: Scan) -> "Study":
        return cls(
            uid=scan.study_instance_uid, date=scan.study_date, accession=scan.accession_number
        )


def joined(*sentences: str | None) -> str:
    return " ".join(dict.fromkeys(filter(None, sentences)))


def as_hex(status: int | None) -> str | None:
    return None if status is None else f"0x{status:04X}"


def _inside(value: Any, name: str) -> Any:
    if value is None:
        return None
    return value.get(name) if isinstance(value, dict) else getattr(value, name)
