"""Filters of audit queries. Each field is a command-line option and an API parameter."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlalchemy import ColumnElement, Select, SQLColumnExpression, false, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute

from ai.core.anatomy import Eye
from ai.core.codes import CautionCode, QualityCode, ReasonCode
from ai.core.findings import MsOutcome
from dicom_io.core.dates import YEAR_FIRST
from worker.audit.values import Threshold, is_wet
from worker.core.enums import ScanState
from worker.db.engine import Database
from worker.db.paging import Likely, iter_rows
from worker.db.tables import MAX_ID, Comparison, Result, Scan
from worker.patients.lookup import PatientQuery

T = TypeVar("T")
Conditions = list[ColumnElement[bool]]


class OutcomeFilter(StrEnum):
    """A value of --outcome: a scan's state, or a finding of its result."""

    QUEUED = ScanState.QUEUED
    RUNNING = ScanState.RUNNING
    ANALYZED = ScanState.ANALYZED
    SKIPPED = ScanState.SKIPPED
    FAILED = ScanState.FAILED
    WITHDRAWN = ScanState.WITHDRAWN
    ERASED = ScanState.ERASED
    POOR_QUALITY = "poor_quality"
    WET = "wet"
    PATTERN_PRESENT = MsOutcome.PATTERN_PRESENT
    PATTERN_NOT_FOUND = MsOutcome.PATTERN_NOT_FOUND
    INDETERMINATE = MsOutcome.INDETERMINATE
    NOT_ASSESSABLE = MsOutcome.NOT_ASSESSABLE


_COMMON_STATES = (OutcomeFilter.ANALYZED, OutcomeFilter.SKIPPED)


def _parse_day(value: object) -> object:
    """Parse a date with the year first. Any other order would be ambiguous."""
    if not isinstance(value, str):
        return value
    found = YEAR_FIRST.fullmatch(value.strip())
    if not found:
        raise ValueError("write the day as YYYY-MM-DD")
    return date(*map(int, filter(None, found.groups())))


def _check_where(text: str) -> str:
    Threshold.parse(text)
    return text


def _check_model(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{6,64}|v?[0-9]+\.[0-9a-z.+]+", text := text.lower()):
        raise ValueError("give six or more digits of a model's hash, or a version such as 0.1.0")
    return text.removeprefix("v")


def _check_code(text: str) -> str:
    known = [*ReasonCode, *QualityCode, *CautionCode]
    if (code := re.sub("[ -]", "_", text.lower())) not in known:
        (nearest,) = get_close_matches(code, known, 1, 0)
        raise ValueError(
            f"no reason, quality problem or caution has that code; the nearest is {nearest}"
        )
    return code


Day = Annotated[date, BeforeValidator(_parse_day)]
Text = Annotated[str, Field(max_length=256, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Field(ge=1, le=MAX_ID)]


class Options(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    """Base of filter and request models: unknown fields are refused, and text is stripped."""


class Period(Options, frozen=True):
    """Filters by a range of days, in UTC."""

    since: Day | None = Field(None, description="Only arrivals or events from this UTC day on.")
    until: Day | None = Field(None, description="Only arrivals or events through this UTC day.")

    def during(
        self, start: SQLColumnExpression[datetime], end: SQLColumnExpression[datetime] | None = None
    ) -> Conditions:
        """SQL conditions that `start`, or the span from `start` to `end`, overlaps the period."""
        found = [start <= datetime.combine(self.until, time.max, UTC)] if self.until else []
        if self.since:
            found.append(
                (start if end is None else end) >= datetime.combine(self.since, time.min, UTC)
            )
        return found


class IdFilters(Options, frozen=True):
    """Filters that pick scans by number, patient, accession number or study."""

    scan: list[Number] = Field([], max_length=1000, description="Scan number. Repeatable.")
    patient: Text | None = Field(None, description="Only the patients with this ID.")
    issuer: Text | None = Field(None, description="Only this Issuer of Patient ID.")
    record: Number | None = Field(None, description="Only this patient record.")
    accession: Text | None = Field(None, description="Only this accession number.")
    study: Text | None = Field(None, description="Only this Study Instance UID.")

    @property
    def is_narrow(self) -> bool:
        """Whether the filters pick a few scans that an index can find."""
        return bool(self.scan) or any(
            e is not None for e in (self.patient, self.record, self.accession, self.study)
        )

    def named(self) -> Conditions:
        """SQL conditions on `Scan` for the identifiers that were given."""
        wanted = {Scan.accession_number: self.accession, Scan.study_instance_uid: self.study}
        found = [column == value for column, value in wanted.items() if value is not None]
        found += PatientQuery(self.patient, self.issuer, self.record).conditions()
        return [*found, Scan.id.in_(self.scan)] if self.scan else found


class SenderFilters(Period, frozen=True):
    """Filters by day and calling AE title, the only ones that also apply to refusals."""

    sender: Text | None = Field(None, description="Only this sender, by its calling AE title.")


class Filters(SenderFilters, IdFilters, frozen=True):
    """The filters that most audit queries take. A row must meet all that are given."""

    studied_since: Day | None = Field(None, description="First Study Date to include.")
    studied_until: Day | None = Field(None, description="Last Study Date to include.")
    outcome: OutcomeFilter | None = Field(None, description="Only this scan state or finding.")
    code: Annotated[Text, AfterValidator(_check_code)] | None = Field(
        None, description="Only this reason, quality problem or caution code, such as 'blink'."
    )
    eye: Eye | None = Field(None, description="Only this eye: R (right) or L (left).")
    model: Annotated[Text, AfterValidator(_check_model)] | None = Field(
        None, description="Only this model (6 or more hash digits) or software version."
    )
    where: list[Annotated[Text, AfterValidator(_check_where)]] = Field(
        [], max_length=20, description="Condition on a value, as in 'gcipl_um<70'. Repeatable."
    )

    @property
    def limits(self) -> list[Threshold]:
        """The parsed `where` conditions."""
        return list(map(Threshold.parse, self.where))

    def on_scans(self) -> Conditions:
        """SQL conditions for a query of scans. Filters on results test the current result."""
        found = self._on_scan()
        if of_result := self._on_result():
            found.append(Scan.has_current_result(*of_result))
        if self.code:  # a scan that was withdrawn or never analysed has only its own reason code
            in_result = Scan.has_current_result(_has_code(self.code))
            found.append((Scan.reason_code == self.code) | in_result)
        return found

    def on_results(self) -> Conditions:
        """SQL conditions for a query of results that is joined to their scans."""
        return self._on_scan() + self._on_result() + ([_has_code(self.code)] if self.code else [])

    def from_first(self, database: Database, key: InstrumentedAttribute[int]) -> Conditions:
        """SQL condition that skips the IDs of scans, results or comparisons from before `since`.

        Rows are paged by ID, so the planner would otherwise walk the archive to find today's.
        """
        if not self.since or self.is_narrow:
            return []
        recent = select(Scan.id).where(*self.during(Scan.received_at))
        if key.class_ is Scan:
            is_recent = self.during(Scan.received_at)
        elif key.class_ is Result:
            is_recent = [Result.scan_id.in_(recent)]
        else:
            is_recent = [Comparison.of(select(Result.id).where(Result.scan_id.in_(recent)))]
        with database.begin() as session:  # + 0 keeps the planner from walking the primary key
            first = session.scalar(select(func.min(key + 0)).where(*is_recent))
        return [false() if first is None else key >= first]

    def _on_scan(self) -> Conditions:
        found = self.named() + self.during(Scan.received_at)
        if self.sender is not None:
            found.append(Scan.sender_ae_title == self.sender)
        if self.studied_since:
            found.append(Scan.study_day >= self.studied_since)
        if self.studied_until:
            found.append(Scan.study_day <= self.studied_until)
        if self.outcome in list[object](ScanState):
            in_state = Scan.state == self.outcome
            found.append(Likely(in_state) if self.outcome in _COMMON_STATES else in_state)
        return found

    def _on_result(self) -> Conditions:
        found = [each.on_result() for each in self.limits]
        if self.eye:
            found.append(Result.eye == self.eye)
        if self.model and "." in self.model:
            found.append(Result.software_version == self.model)
        elif self.model:
            hashes = (Result.segmenter_sha256, Result.classifier_sha256)
            found.append(hashes[0].startswith(self.model) | hashes[1].startswith(self.model))
        if self.outcome == OutcomeFilter.POOR_QUALITY:
            found.append((Result.outcome == ScanState.ANALYZED) & ~Result.quality_passed)
        elif self.outcome == OutcomeFilter.WET:
            found.append(is_wet())
        elif self.outcome in list[object](MsOutcome):
            found.append(Result.ms_outcome == self.outcome)
        return found


class ResultFilters(Filters, frozen=True):
    superseded: bool = Field(False, description="Use replaced or withdrawn results instead.")


def _has_code(code: str) -> ColumnElement[bool]:
    """SQL condition: a result has this code as its reason, a quality problem or a caution."""
    lists = Result.findings["quality", "codes"], Result.findings["caution_codes"]
    is_listed = (each.as_string().contains(f'"{code}"', autoescape=True) for each in lists)
    return or_(Result.findings["reason_code"].as_string() == code, *is_listed)


def iter_matching(
    database: Database, filters: Filters, query: Select[T], key: InstrumentedAttribute[int]
) -> Iterator[T]:
    """Yield the rows of a query that has these filters' conditions, starting at `since`."""
    yield from iter_rows(database, query.where(*filters.from_first(database, key)), key)
