"""What narrows a question. Each field is an option of its command, and a parameter of the API."""

import re
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlalchemy import ColumnElement, SQLColumnExpression, or_

from ai.core.anatomy import Eye
from ai.core.codes import CautionCode, QualityCode, ReasonCode
from ai.core.findings import MsOutcome
from dicom_io.reading.header import YEAR_FIRST
from worker.audit.values import Limit, is_wet
from worker.core.enums import ScanState
from worker.db.paging import Likely
from worker.db.tables import MOST_NUMBER, Result, Scan

Conditions = list[ColumnElement[bool]]


class OutcomeFilter(StrEnum):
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


_COMMON = (OutcomeFilter.ANALYZED, OutcomeFilter.SKIPPED)


def _year_first(value: object) -> object:
    if not isinstance(value, str):
        return value
    found = YEAR_FIRST.fullmatch(value.strip())
    if not found:
        raise ValueError("write the day as YYYY-MM-DD")
    return date(*map(int, filter(None, found.groups())))


def _a_limit(text: str) -> str:
    Limit.parse(text)
    return text


def _a_model(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{6,64}|v?[0-9]+\.[0-9a-z.+]+", text := text.lower()):
        raise ValueError("give six or more digits of a model's hash, or a version such as 0.1.0")
    return text.removeprefix("v")


def _a_code(text: str) -> str:
    known = [*ReasonCode, *QualityCode, *CautionCode]
    if (code := re.sub("[ -]", "_", text.lower())) not in known:
        (nearest,) = get_close_matches(code, known, 1, 0)
        raise ValueError(
            f"no reason, quality problem or caution has that code; the nearest is {nearest}"
        )
    return code


Day = Annotated[date, BeforeValidator(_year_first)]
Text = Annotated[str, Field(max_length=256, pattern=r"^[^\x00]*$")]
Number = Annotated[int, Field(ge=1, le=MOST_NUMBER)]


class Options(BaseModel, frozen=True, extra="forbid", str_strip_whitespace=True):
    pass


class Period(Options, frozen=True):
    since: Day | None = Field(None, description="From this day, in UTC. A scan's is its arrival.")
    until: Day | None = Field(None, description="Up to and with this day.")

    def during(
        self, start: SQLColumnExpression[datetime], end: SQLColumnExpression[datetime] | None = None
    ) -> Conditions:
        found = [start <= datetime.combine(self.until, time.max, UTC)] if self.until else []
        if self.since:
            found.append(
                (start if end is None else end) >= datetime.combine(self.since, time.min, UTC)
            )
        return found


class Whose(Options, frozen=True):
    scan: list[Number] = Field([], max_length=1000, description="This scan's number. May repeat.")
    patient: Text | None = Field(None, description="This patient ID.")
    issuer: Text | None = Field(None, description="This issuer of the patient ID.")
    accession: Text | None = Field(None, description="This accession number.")
    study: Text | None = Field(None, description="This Study Instance UID.")

    @property
    def is_narrow(self) -> bool:
        """Whether it names a few scans, which an index finds."""
        return bool(self.scan) or any(
            e is not None for e in (self.patient, self.accession, self.study)
        )

    def named(self) -> Conditions:
        wanted = {
            Scan.patient_id: self.patient,
            Scan.patient_id_issuer: self.issuer,
            Scan.accession_number: self.accession,
            Scan.study_instance_uid: self.study,
        }
        found = [column == value for column, value in wanted.items() if value is not None]
        return [*found, Scan.id.in_(self.scan)] if self.scan else found


class Callers(Period, frozen=True):
    sender: Text | None = Field(None, description="This AE title.")


class Filters(Callers, Whose, frozen=True):
    studied_since: Day | None = Field(None, description="From this Study Date.")
    studied_until: Day | None = Field(None, description="Up to and with this Study Date.")
    outcome: OutcomeFilter | None = Field(None, description="The scan's state, or what was found.")
    code: Annotated[Text, AfterValidator(_a_code)] | None = Field(
        None, description="The code of a reason, a quality problem or a caution, as in 'blink'."
    )
    eye: Eye | None = Field(None, description="This eye.")
    model: Annotated[Text, AfterValidator(_a_model)] | None = Field(
        None, description="The start of a model's hash, or a software version."
    )
    where: list[Annotated[Text, AfterValidator(_a_limit)]] = Field(
        [], max_length=20, description="A measured value, as in 'gcipl_um<70'. May repeat."
    )

    @property
    def limits(self) -> list[Limit]:
        return list(map(Limit.parse, self.where))

    def on_scans(self) -> Conditions:
        """What asks about a result, asks about the one that stands."""
        found = self._of_scan()
        if of_result := self._of_result():
            found.append(Scan.has_current_result(*of_result))
        if self.code:  # a scan that was withdrawn, or never analysed, has only a reason of its own
            has_it = Scan.has_current_result(_has_code(self.code))
            found.append((Scan.reason_code == self.code) | has_it)
        return found

    def on_results(self) -> Conditions:
        """For results that are joined to their scans."""
        return self._of_scan() + self._of_result() + ([_has_code(self.code)] if self.code else [])

    def _of_scan(self) -> Conditions:
        found = self.named() + self.during(Scan.received_at)
        if self.sender is not None:
            found.append(Scan.sender_ae_title == self.sender)
        if self.studied_since:
            found.append(Scan.study_day >= self.studied_since)
        if self.studied_until:
            found.append(Scan.study_day <= self.studied_until)
        if self.outcome in list[object](ScanState):
            is_so = Scan.state == self.outcome
            found.append(Likely(is_so) if self.outcome in _COMMON else is_so)
        return found

    def _of_result(self) -> Conditions:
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


def _has_code(code: str) -> ColumnElement[bool]:
    """Whether a result has this code, for its reason, a quality problem or a caution."""
    lists = Result.findings["quality", "codes"], Result.findings["caution_codes"]
    is_listed = (each.as_string().contains(f'"{code}"', autoescape=True) for each in lists)
    return or_(Result.findings["reason_code"].as_string() == code, *is_listed)
