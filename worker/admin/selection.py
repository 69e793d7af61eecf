"""The scans that an administrator's command applies to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, select

from ai.core.errors import UserError
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.paging import iter_pages
from worker.db.tables import Delivery, Scan
from worker.patients.lookup import PatientQuery


@dataclass(frozen=True)
class Selection:
    """Scans that match all the given criteria. An empty selection is falsy, and matches all."""

    numbers: Sequence[int] = ()
    patient: PatientQuery = field(default_factory=PatientQuery)
    accession: str | None = None

    def __bool__(self) -> bool:
        return bool(self.conditions())

    def conditions(self) -> list[ColumnElement[bool]]:
        """SQL conditions on `Scan` for the criteria that were given."""
        found = self.patient.conditions()
        if self.accession is not None:
            found.append(Scan.accession_number == self.accession.strip())
        return [*found, Scan.id.in_(self.numbers)] if self.numbers else found

    def deliveries(self) -> ColumnElement[bool]:
        """SQL condition for the deliveries of the selected scans."""
        return Delivery.scan_id.in_(select(Scan.id).where(*self.conditions()))

    def check(self, database: Database) -> None:
        """Raise UserError if a criterion is empty, matches nothing or several patients, or names an
        erased scan.

        Call it before any change, so that a mistyped number changes nothing.
        """
        if any(
            each is not None and not each.strip()
            for each in (self.patient.patient_id, self.accession)
        ):
            raise UserError("The patient ID or the accession number is empty.")
        with database.begin() as session:
            if self.patient:
                self.patient.find(session)
            found = select(Scan.id).where(*self.conditions())
            if self.numbers and (missing := set(self.numbers) - set(session.scalars(found))):
                raise UserError(f"There is no scan {min(missing)}: see `octopacs audit scans`.")
            if erased := self.numbers and session.scalar(found.filter_by(state=ScanState.ERASED)):
                raise UserError(f"The patient of scan {erased} was erased.")
            if self and session.scalar(found.limit(1)) is None:
                raise UserError("No scan matches: see `octopacs audit scans`.")

    def pages(self, database: Database, *also: ColumnElement[bool]) -> Iterator[Sequence[int]]:
        """Check the selection, then yield its scan numbers in pages, without erased scans.

        Handle each page in one short transaction, so that a command never blocks a C-STORE.
        """
        self.check(database)
        found = select(Scan.id).where(Scan.state != ScanState.ERASED, *self.conditions(), *also)
        return iter_pages(database, found, Scan.id)
