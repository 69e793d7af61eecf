"""Record an analysis: write its files first, and then all its rows in one transaction."""

from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ai.core.anatomy import Eye
from ai.core.findings import Findings
from ai.core.volume import GeometrySignature
from dicom_io.core.product import VERSION
from dicom_io.reading.scan import geometry_signature
from dicom_io.reading.study import Study
from dicom_io.writing.attributes import mark_as_replacement
from worker.core.enums import ObjectKind, ReviewPolicy
from worker.core.provenance import UsedSettings
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Delivery, Measurement, Result, Scan, SignedReview
from worker.delivery.outbox import OutgoingFile, enqueue_deliveries
from worker.patients.filing import Filing
from worker.patients.stored_history import PICTURES, load_history, save_matches
from worker.pipeline.processing import ProcessedScan
from worker.pipeline.reviewing import review_rank
from worker.pipeline.visit_reports import build_report, shown_with
from worker.queue import claims
from worker.rendering.contents import ReportStyle
from worker.results.impact import Impact
from worker.results.invalidation import replace_reports
from worker.results.pairing import record_comparison
from worker.results.reviews import CUBE
from worker.results.studies import load_study
from worker.results.superseding import supersede
from worker.settings.peers import Destination
from worker.storage.repairs import discard_damaged_results
from worker.storage.spool import StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import record_event


class Recorded(Enum):
    """Whether a result was recorded, and if not, why."""

    YES = auto()
    OUTDATED = auto()  # the analysis's inputs changed while it ran, so it must be repeated
    FENCED = auto()  # this worker has lost its claim on the scan


@dataclass
class AnalysisInputs:
    """What an analysis read besides its scan, kept to check that none of it changed meanwhile."""

    study: Study
    filing: Filing
    policy: ReviewPolicy
    review: SignedReview | None
    style: ReportStyle
    geometry: GeometrySignature | None = None
    history: set[tuple[int, Eye, int | None]] | None = None  # each scan's number, eye and review


@dataclass(frozen=True)
class ResultRecorder:
    """Stores the outcome of one analysis: its files, result, comparison and deliveries."""

    claim: claims.Claim
    processed: ProcessedScan
    inputs: AnalysisInputs
    staged: StagedFiles
    to: list[Destination]
    files: dict[str, str] = field(default_factory=dict)

    def record(self, database: Database) -> Recorded:
        """Write the files, then commit the result unless it is outdated or the claim is lost. It is
        safe to call again after an error, even if that call's commit succeeded.
        """
        return self.staged.transact(database, partial(self._record, self._write_files()))

    def _record(self, outgoing: list[OutgoingFile], session: Session) -> Recorded:
        if self._is_outdated(session):
            return Recorded.OUTDATED
        findings, is_held = self.processed.findings, self.processed.is_held
        result = record_result(session, self.claim, findings, [] if is_held else outgoing, self.to)
        if result is None:
            return Recorded.FENCED
        result.geometry, result.files = self.inputs.geometry, dict(self.files)
        result.held, result.review_rank = is_held, review_rank(findings, is_held=is_held)
        discard_damaged_results(session, self.staged)
        self._add_provenance(result)
        self._join_history(session, result)
        self._compare_eyes(session, result)
        return Recorded.YES

    def _write_files(self) -> list[OutgoingFile]:
        """Write the objects and pictures that are not on disk yet, and return those to deliver."""
        objects, measured = self.processed.objects, self.processed.measured
        for kind, dataset in objects.items():
            if kind not in self.files:
                self.files[kind] = self.staged.write_object(dataset)
        if measured and isinstance(measured.pictures, bytes) and PICTURES not in self.files:
            self.files[PICTURES] = self.staged.write_arrays(measured.pictures)
        if (segmentation := self.processed.segmentation) and CUBE not in self.files:
            self.files[CUBE] = self.staged.write_arrays(segmentation.to_npz())
        return [
            OutgoingFile(kind, each.SOPInstanceUID, self.files[kind])
            for kind, each in objects.items()
        ]

    def _is_outdated(self, session: Session) -> bool:
        """Whether the inputs changed during the analysis: a localizer or another part of the cube
        arrived, or an earlier visit was mended, withdrawn or moved to another patient.
        """
        root, inputs, scan_id = self.staged.spool.root, self.inputs, self.claim.scan_id
        latest = load_study(session, scan_id, root) if inputs.geometry else inputs.study
        # With this lock, two workers who finish opposite eyes at once still compare them.
        acquire_lock(session, LockKind.PATIENT)
        if inputs.history and self.processed.findings.follow_up():
            standing = select(Scan.id, Result.eye, Result.review_id).join(Result.scan)
            standing = standing.where(
                Result.feeds_trends(), Scan.record_id == inputs.filing.record_id
            )
            if inputs.history - {
                (scan, eye, review) for scan, eye, review in session.execute(standing)
            }:
                return True
        path, correction = root / self.claim.path, inputs.filing.correction
        return (
            latest != inputs.study
            and geometry_signature(path, latest, correction) != inputs.geometry
        )

    def _add_provenance(self, result: Result) -> None:
        claim, metadata = self.claim, self.processed.particulars
        result.particulars = metadata.model_dump(mode="json") if metadata else None
        result.review_id = self.inputs.review.id if self.inputs.review else None
        if automatic := self.processed.automatic:
            result.automatic = automatic.model_dump(mode="json")
        result.settings = UsedSettings(
            route=result.scan.route,
            analyze=claim.analyze,
            report_ms=self.inputs.style.shows_ms_score,
            study_objects=len(self.inputs.study),
            thresholds=self.processed.thresholds,
        ).model_dump(mode="json")

    def _join_history(self, session: Session, result: Result) -> None:
        """Add a scan that passed quality to its eye's history. If a correction brought it there,
        queue the later visits, whose reports lack it.
        """
        if not (measured := self.processed.measured):
            return
        scan = result.scan
        scan.acquisition = measured.acquisition.model_dump(mode="json")
        result.pattern = measured.pattern
        save_matches(session, scan.id, self.processed.matches)
        if scan.amends_history and not result.held:
            scan.amends_history, day = False, measured.acquisition.day
            visits = load_history(session, scan.id).of_eye(measured.acquisition)
            later = {e.scan_id for e in visits if day and (e.acquisition.day or day) > day}
            replace_reports(session, Impact(incomplete=later), self.staged)

    def _compare_eyes(self, session: Session, result: Result) -> None:
        """Record the inter-eye comparison, and redraw the PDF if the visit's scans have changed."""
        processed, style = self.processed, self.inputs.style
        if not ((measured := processed.measured) and (header := processed.header)):
            return
        past = load_history(session, result.scan_id, self.staged.spool.root)
        fellow = record_comparison(session, result, measured, past, header, self.staged, self.to)
        shown = shown_with(measured, fellow, past, style)
        result.particulars = (result.particulars or {}) | {"shown": [each.uid for each in shown]}
        # Another worker may have finished or superseded one of them while the PDF was drawn.
        if (
            shown != processed.shown
            and result.files
            and (drawn := result.files.get(ObjectKind.PDF))
        ):
            results = (each.result_id for each in past.scans if each in shown)
            key = ObjectKind.PDF, processed.version, processed.findings.model_dump_json(), *results
            draw = partial(build_report, measured, shown, past, header, style)
            pdf, pdf_path = self.staged.write_rendered(
                key, lambda: mark_as_replacement(draw(), processed.version)
            )
            page = OutgoingFile(ObjectKind.PDF, pdf.SOPInstanceUID, pdf_path)
            session.execute(update(Delivery).filter_by(path=drawn).values(**asdict(page)))
            result.files = result.files | {ObjectKind.PDF: page.path}


def record_result(
    session: Session,
    claim: claims.Claim,
    findings: Findings,
    outgoing: list[OutgoingFile],
    to: list[Destination],
) -> Result | None:
    """End the attempt, insert its result in place of any earlier one, and enqueue its files. Return
    None, and record nothing, if the worker has lost its claim on the scan.
    """
    if not claims.finish(session, claim, findings):
        return None
    current = select(Result.id).where(Result.scan_id == claim.scan_id, Result.is_current)
    if earlier := session.scalars(current).all():
        supersede(session, earlier)
    session.execute(update(Result).filter_by(scan_id=claim.scan_id).values(reissuing=False))
    result = Result(
        scan_id=claim.scan_id,
        attempt=claim.attempt,
        created_at=now(session),
        outcome=findings.outcome,
        eye=findings.eye,
        quality_passed=findings.quality.passed,
        ms_outcome=findings.ms.outcome,
        segmenter_sha256=findings.models and findings.models.segmenter_sha256,
        classifier_sha256=findings.models and findings.models.classifier_sha256,
        software_version=VERSION,
        input_sha256=session.scalar(select(Scan.sha256).filter_by(id=claim.scan_id)),
        findings=findings.model_dump(mode="json"),
        measurements=[Measurement(**asdict(each)) for each in findings.measurements()],
    )
    session.add(result)
    session.flush()
    enqueue_deliveries(session, claim.scan_id, result.id, outgoing, to)
    record_event(
        session,
        Action.RESULT,
        [claim.scan_id],
        attempt=claim.attempt,
        outcome=findings.outcome,
        segmenter=result.segmenter_sha256,
        classifier=result.classifier_sha256,
        version=VERSION,
    )
    return result
