"""The `results` and `comparisons` queries, and helpers to select and order results."""

from collections.abc import Iterator
from datetime import date
from typing import ClassVar

from sqlalchemy import Select, select
from sqlalchemy.orm import selectinload

from ai.comparison.inter_eye import InterEyeDiff
from ai.core.findings import Findings
from worker.audit.filters import Filters, ResultFilters, iter_matching
from worker.audit.records import Patient, Record, Study, Time, join_notes
from worker.audit.scans import WITH_DELIVERIES, DeliverySummary, ScanFields
from worker.audit.values import DIFFERENCES, HEADLINES
from worker.db.engine import Database
from worker.db.tables import Comparison, Result

WITH_DETAIL = selectinload(Result.scan).options(WITH_DELIVERIES), selectinload(Result.comparisons)


class ResultRow(Findings, ScanFields, frozen=True):
    """A result's findings, with its patient, study, deliveries and inter-eye comparison."""

    inter_eye: InterEyeDiff | None
    scanned_on: date | None
    created_at: Time
    superseded: bool
    software_version: str

    COLUMNS: ClassVar = {
        "scan": "scan",
        "patient_id": "patient.id",
        "study_date": "study.date",
        "eye": "eye",
        "outcome": "outcome",
        **HEADLINES,
        "ms": "ms.outcome",
        "ms_score": "ms.score",
        "delivery": "delivery.state",
        "issuer": "patient.issuer",
        "superseded": "superseded",
        "notes": "notes",
    }

    @property
    def notes(self) -> str:
        """The reason for no result, delivery errors, and the caveats that go with the numbers."""
        notes = (self.reason, *self.delivery.errors, *self.cautions, self.ms.accuracy, self.notice)
        return join_notes(*notes)

    @classmethod
    def of(cls, result: Result) -> "ResultRow":
        scan, pair = result.scan, result.current_comparison
        return cls(
            **result.findings,
            inter_eye=InterEyeDiff.model_validate(pair.findings) if pair else None,
            scanned_on=scanned_on(result),
            created_at=result.created_at,
            superseded=result.superseded,
            software_version=result.software_version,
            **ScanFields.fields_of(scan),
        )


class ComparisonRow(InterEyeDiff, Record, frozen=True):
    """An inter-eye comparison, with its two scans and the delivery of its SR."""

    comparison: int
    created_at: Time
    right_scan: int
    left_scan: int
    superseded: bool
    sop_instance_uid: str
    patient: Patient
    study: Study
    delivery: DeliverySummary

    COLUMNS: ClassVar = {
        "comparison": "comparison",
        "patient_id": "patient.id",
        "study_date": "study.date",
        **{name: name for name in ("right_scan", "left_scan", "right_um", "left_um")},
        "difference_um": "difference_um",
        "measure": "measure",
        "verdict": "verdict",
        "superseded": "superseded",
        "delivery": "delivery.state",
        "issuer": "patient.issuer",
        "notes": "notes",
    }

    @property
    def notes(self) -> str:
        return join_notes(self.text, *self.delivery.errors, *self.cautions, self.notice)

    def scan_ids(self) -> list[int]:
        return [self.right_scan, self.left_scan]


def select_current_results(filters: Filters) -> Select[Result]:
    return select_results(filters).where(Result.is_current)


def select_requested(filters: ResultFilters) -> Select[Result]:
    """Select the matching current results, or the superseded ones if the filters ask for them."""
    return select_results(filters).where(Result.superseded == filters.superseded)


def select_results(filters: Filters) -> Select[Result]:
    """Select the matching results, both current and superseded, joined to their scans."""
    return select(Result).join(Result.scan).where(*filters.on_results())


def scanned_on(result: Result) -> date | None:
    """Return the day of acquisition, or else the Study Date."""
    return taken.date() if (taken := result.taken) else result.scan.study_day


def time_key(result: Result) -> tuple[date, str, int]:
    """Sort key by acquisition time. Order of arrival would put back-filled old scans last."""
    return scanned_on(result) or date.min, str(result.taken or ""), result.scan_id


def results(database: Database, filters: ResultFilters) -> Iterator[ResultRow]:
    """List the measurements and findings of each scan's current result."""
    query = select_requested(filters).options(*WITH_DETAIL)
    return map(ResultRow.of, iter_matching(database, filters, query, Result.id))


def select_pairs(filters: Filters) -> Select[Comparison]:
    """Select the inter-eye comparisons in which either eye's result matches the filters."""
    own = [each.on_pair() for each in filters.limits if each.name in DIFFERENCES]
    others = [
        t for t, e in zip(filters.where, filters.limits, strict=True) if e.name not in DIFFERENCES
    ]
    if conditions := filters.model_copy(update={"where": others}).on_results():
        eyes = select(Result.id).join(Result.scan).where(*conditions)
        eye = eyes.where(Result.id.in_([Comparison.right_result_id, Comparison.left_result_id]))
        # Broad filters use EXISTS, since IN would list all the matches again for each page.
        own.append(Comparison.of(eyes) if filters.is_narrow else eye.correlate(Comparison).exists())
    return select(Comparison).where(*own)


def comparisons(database: Database, filters: Filters) -> Iterator[ComparisonRow]:
    """List the inter-eye comparisons, including those that a later scan has superseded."""
    eyes = (selectinload(each) for each in (Comparison.right, Comparison.left))
    query = select_pairs(filters).options(
        *(e.selectinload(Result.scan).options(WITH_DELIVERIES) for e in eyes)
    )
    for each in iter_matching(database, filters, query, Comparison.id):
        right, left, uid = each.right.scan, each.left.scan, each.report["instance_uid"]
        sent = [d for d in right.deliveries + left.deliveries if d.sop_instance_uid == uid]
        yield ComparisonRow(
            **each.findings,
            comparison=each.id,
            created_at=each.created_at,
            right_scan=right.id,
            left_scan=left.id,
            superseded=each.superseded,
            sop_instance_uid=uid,
            patient=Patient.of(right),
            study=Study.of(right),
            delivery=DeliverySummary.of(sent),
        )
