"""The `provenance` query: what produced each result, and where it was sent."""

from collections.abc import Iterator
from typing import ClassVar

from sqlalchemy.orm import selectinload

from worker.audit.filters import Filters, iter_matching
from worker.audit.records import Patient, ScanRecord, Study, Time
from worker.audit.results import select_results
from worker.audit.scans import WITH_DELIVERIES, DeliverySummary
from worker.core.provenance import UsedSettings
from worker.db.engine import Database
from worker.db.tables import Result


class ProvenanceRow(ScanRecord, frozen=True):
    """The input, models, software and settings that produced a result, and its deliveries."""

    result: int
    created_at: Time
    outcome: str
    superseded: bool
    input_sha256: str | None
    segmenter_sha256: str | None
    classifier_sha256: str | None
    software_version: str
    runtime: str | None
    settings: UsedSettings | None
    reading: str | None
    patient: Patient
    study: Study
    delivery: DeliverySummary

    COLUMNS: ClassVar = {
        "result": "result",
        "scan": "scan",
        "patient_id": "patient.id",
        "created_at": "created_at",
        "superseded": "superseded",
        "sent_to": "delivery.answers",
        "software_version": "software_version",
        "runtime": "runtime",
        **{f"{name}_sha256": f"{name}_sha256" for name in ("input", "segmenter", "classifier")},
        "settings": "settings",
        "issuer": "patient.issuer",
    }

    @classmethod
    def of(cls, result: Result) -> "ProvenanceRow":
        scan = result.scan
        return cls(
            result=result.id,
            scan=scan.id,
            created_at=result.created_at,
            outcome=result.outcome,
            superseded=result.superseded,
            input_sha256=result.input_sha256,
            segmenter_sha256=result.segmenter_sha256,
            classifier_sha256=result.classifier_sha256,
            software_version=result.software_version,
            runtime=(result.findings.get("models") or {}).get("runtime"),
            settings=UsedSettings.model_validate(result.settings) if result.settings else None,
            reading=str(result.geometry) if result.geometry else None,
            patient=Patient.of(scan),
            study=Study.of(scan),
            delivery=DeliverySummary.of([e for e in scan.deliveries if e.result_id == result.id]),
        )


def provenance(database: Database, filters: Filters) -> Iterator[ProvenanceRow]:
    """List the input, models, settings and deliveries of each result, superseded ones included."""
    query = select_results(filters).options(selectinload(Result.scan).options(WITH_DELIVERIES))
    return map(ProvenanceRow.of, iter_matching(database, filters, query, Result.id))
