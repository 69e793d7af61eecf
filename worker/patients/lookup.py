"""Find a patient record by its ID, and describe it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Select, select, union
from sqlalchemy.orm import Session, aliased

from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from worker.core.enums import IdentityDoubt, ScanState
from worker.db.tables import PatientRecord, Scan, VesselMatch

if TYPE_CHECKING:
    from dicom_io.reading.demographics import Demographics

_MAX_LISTED = 10


class NoSuchPatientError(UserError):
    """No stored scan is of the patient that was named."""


@dataclass(frozen=True)
class PatientQuery:
    """A patient as a user names one: by ID, by record number, or by both. Falsy if by neither."""

    patient_id: str | None = None
    issuer: str | None = None
    record: int | None = None

    def __bool__(self) -> bool:
        return (self.patient_id, self.issuer, self.record) != (None, None, None)

    def conditions(self) -> list[ColumnElement[bool]]:
        """SQL conditions for the scans of each matching record, whichever of its IDs they carry."""
        found = [Scan.record_id == self.record] if self.record else []
        stating = aliased(Scan)
        wanted = {stating.patient_id: self.patient_id, stating.patient_id_issuer: self.issuer}
        if stated := [column == v.strip() for column, v in wanted.items() if v is not None]:
            found.append(Scan.record_id.in_(select(stating.record_id).where(*stated)))
        return found

    def find(self, session: Session) -> int:
        """Return the one matching record. Raise UserError, with the choices, if there are more."""
        if not (self.record or (self.patient_id or "").strip()):
            raise UserError("The patient ID is empty: give one, or a record number.")
        stored = select(Scan.record_id).where(Scan.state != ScanState.ERASED, *self.conditions())
        records = session.scalars(stored.distinct().order_by(Scan.record_id)).all()
        if not records:
            raise NoSuchPatientError(
                "No scan has come for that patient: check the ID and the issuer."
            )
        if len(records) > 1:
            choices = (f"  {describe_record(session, each)}" for each in records[:_MAX_LISTED])
            which = "Which patient? Several have that ID, so name one by its issuer or its record:"
            raise UserError("\n".join([which, *choices]))
        return records[0]


def demographics_of(record: PatientRecord, scans: Sequence[Scan]) -> Demographics:
    """Return a record's ID, with the name, birth date and sex that its scans last stated.

    Tomograms under the record's own ID count first: a merge kept those as the right ones.
    """

    from dicom_io.reading.demographics import Demographics

    def rank(scan: Scan) -> tuple[object, ...]:
        is_own = (scan.patient_id, scan.patient_id_issuer) == (record.patient_id, record.issuer)
        return is_own, scan.is_evidence, not scan.merged, str(scan.study_day or ""), scan.id

    stated = {k: v for scan in sorted(scans, key=rank) for k, v in scan.demographics if v}
    return Demographics(**stated | {"patient_id": record.patient_id, "issuer": record.issuer})


def load_demographics(session: Session, record: int) -> Demographics:
    return demographics_of(session.get_one(PatientRecord, record), scans_of(session, record))


def scans_of(session: Session, record: int) -> Sequence[Scan]:
    """Return a record's scans in the order of arrival, without erased ones."""
    stored = select(Scan).where(Scan.record_id == record, Scan.state != ScanState.ERASED)
    return session.scalars(stored.order_by(Scan.id)).all()


def describe_record(session: Session, record: int) -> str:
    return f"record {record} ({describe_patient(load_demographics(session, record))})"


def describe_patient(who: Demographics) -> str:
    """Describe a patient in one line that is safe to print to a terminal."""
    from dicom_io.reading.names import format_name

    issuer = f" of {who.issuer}" if who.issuer else ""
    born = f"born {who.birth_date}" if who.birth_date else "no birth date"
    name = "=".join(format_name(who.name)) or "no name"
    text = "; ".join(filter(None, [f"ID {who.patient_id or 'none'}{issuer}", name, born, who.sex]))
    return "".join(each if each.isprintable() else "\ufffd" for each in text)


def select_mismatches() -> Select[VesselMatch]:
    """Select the pairs of scans that are in one record, although their vessels differ."""
    one, other = aliased(Scan), aliased(Scan)
    return (
        select(VesselMatch)
        .join(one, one.id == VesselMatch.scan_id)
        .join(other, other.id == VesselMatch.other_id)
        .where(VesselMatch.verdict == EyeMatch.DIFFERENT, one.record_id == other.record_id)
    )


def in_doubt() -> ColumnElement[bool]:
    """SQL condition: a scan waits under the `identity` alarm. It is a union, to use the indexes."""
    by_header = select(Scan.id).where(Scan.doubt.in_(IdentityDoubt)).correlate(None)
    by_vessels = select_mismatches().with_only_columns(VesselMatch.other_id).correlate(None)
    return Scan.id.in_(union(by_header, by_vessels))
