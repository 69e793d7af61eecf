"""Record what a worker has found: its files first, and then one transaction."""

from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ai.core.findings import Findings
from ai.core.volume import GeometrySignature
from dicom_io.core.product import VERSION
from dicom_io.reading.scan import geometry_signature
from dicom_io.reading.study import Study
from worker.core.enums import ObjectKind
from worker.core.provenance import UsedSettings
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Delivery, Measurement, Result, Scan
from worker.delivery.outbox import OutgoingFile, enqueue_deliveries
from worker.pipeline.processing import Processed
from worker.pipeline.visit_reports import page_of
from worker.queue import claims
from worker.results.pairing import pair
from worker.results.stored_history import PICTURES
from worker.results.studies import study_of
from worker.results.superseding import supersede
from worker.settings.peers import Destination
from worker.storage.spool import StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event


class Recorded(Enum):
    YES = auto()
    OUTDATED = auto()  # what it was made from has changed meanwhile
    FENCED = auto()  # the scan is no longer this worker's


@dataclass
class AnalysisInputs:
    """What a result was made from, besides its scan."""

    study: Study
    geometry: GeometrySignature | None
    history: list[int] = field(default_factory=list)  # the patient's results


@dataclass(frozen=True)
class Recording:
    held: claims.Claim
    done: Processed
    basis: AnalysisInputs
    drafts: StagedFiles
    to: list[Destination]
    files: dict[str, str] = field(default_factory=dict)

    def record(self, database: Database) -> Recorded:
        """It may be called again after an error, even one whose commit did land."""
        return self.drafts.transact(database, partial(self._record, self._write_files()))

    def _record(self, parcels: list[OutgoingFile], session: Session) -> Recorded:
        if self._is_outdated(session):
            return Recorded.OUTDATED
        result = record_result(session, self.held, self.done.findings, parcels, self.to)
        if result is None:
            return Recorded.FENCED
        result.geometry, result.files = self.basis.geometry, dict(self.files)
        self._trace(result)
        self._pair(session, result)
        return Recorded.YES

    def _write_files(self) -> list[OutgoingFile]:
        objects, measured = self.done.objects, self.done.measured
        for kind, dataset in objects.items():
            if kind not in self.files:
                self.files[kind] = self.drafts.keep_object(dataset)
        if measured and isinstance(measured.pictures, bytes) and PICTURES not in self.files:
            self.files[PICTURES] = self.drafts.keep_pictures(measured.pictures)
        return [
            OutgoingFile(kind, each.SOPInstanceUID, self.files[kind])
            for kind, each in objects.items()
        ]

    def _is_outdated(self, session: Session) -> bool:
        """A localizer or more of the cube may have come, or an earlier visit been withdrawn."""
        root, basis, scan_id = self.drafts.spool.root, self.basis, self.held.scan_id
        latest = study_of(session, scan_id, root) if basis.geometry else basis.study
        # Or two workers would each miss the other's eye.
        acquire_lock(session, LockKind.PATIENT, session.get_one(Scan, scan_id).patient_id)
        if self.done.findings.change:
            used = set(session.scalars(select(Result.scan_id).where(Result.id.in_(basis.history))))
            standing = select(Result.scan_id).where(Result.scan_id.in_(used), Result.is_current)
            if used - set(session.scalars(standing)):
                return True
        return (
            latest != basis.study
            and geometry_signature(root / self.held.path, latest) != basis.geometry
        )

    def _trace(self, result: Result) -> None:
        held, particulars = self.held, self.done.particulars
        result.particulars = particulars.model_dump(mode="json") if particulars else None
        result.settings = UsedSettings(
            route=result.scan.route,
            analyze=held.analyze,
            report_ms=held.report_ms,
            study_objects=len(self.basis.study),
            thresholds=self.done.thresholds,
        ).model_dump(mode="json")

    def _pair(self, session: Session, result: Result) -> None:
        done = self.done
        if not (done.measured and done.header):
            return
        fellow = pair(session, result, done.measured, done.header, self.drafts, self.to)
        # Another worker may have finished or superseded the other eye while the page was drawn.
        if fellow != done.fellow and result.files and (drawn := result.files.get(ObjectKind.PDF)):
            key = ObjectKind.PDF, done.findings.model_dump_json(), fellow and fellow.result_id
            draw = partial(
                page_of, done.measured, fellow, done.header, report_ms=self.held.report_ms
            )
            page = OutgoingFile(ObjectKind.PDF, *self.drafts.keep_rendered(key, draw))
            session.execute(update(Delivery).filter_by(path=drawn).values(**asdict(page)))
            result.files = result.files | {ObjectKind.PDF: page.path}


def record_result(
    session: Session,
    held: claims.Claim,
    findings: Findings,
    parcels: list[OutgoingFile],
    to: list[Destination],
) -> Result | None:
    """Record the result and what is owed. None if the scan has passed to another worker."""
    if not claims.finish(session, held, findings):
        return None
    standing = select(Result.id).where(Result.scan_id == held.scan_id, Result.is_current)
    if earlier := session.scalars(standing).all():
        supersede(session, earlier)
    result = Result(
        scan_id=held.scan_id,
        attempt=held.attempt,
        created_at=now(session),
        outcome=findings.outcome,
        eye=findings.eye,
        quality_passed=findings.quality.passed,
        ms_outcome=findings.ms.outcome,
        segmenter_sha256=findings.models and findings.models.segmenter_sha256,
        classifier_sha256=findings.models and findings.models.classifier_sha256,
        software_version=VERSION,
        input_sha256=session.scalar(select(Scan.sha256).filter_by(id=held.scan_id)),
        findings=findings.model_dump(mode="json"),
        measurements=[Measurement(**asdict(each)) for each in findings.measurements()],
    )
    session.add(result)
    session.flush()
    enqueue_deliveries(session, held.scan_id, result.id, parcels, to)
    record_event(
        session,
        Action.RESULT,
        [held.scan_id],
        attempt=held.attempt,
        outcome=findings.outcome,
        segmenter=result.segmenter_sha256,
        classifier=result.classifier_sha256,
        version=VERSION,
    )
    return result
