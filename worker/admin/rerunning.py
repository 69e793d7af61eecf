"""Recompute stored results from their input, and compare. No result is stored or sent."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy.orm import contains_eager

from ai.core.anatomy import Eye
from ai.core.codes import CautionCode
from ai.core.errors import UserError
from ai.core.findings import Findings
from ai.core.shipped import SEGMENTER_DIR, SHIPPED_CLASSIFIER, SHIPPED_SEGMENTER
from ai.inference.runtime import Runtime
from ai.models.cards import Card
from dicom_io.core.errors import ReadError
from dicom_io.core.product import VERSION
from dicom_io.reading.demographics import HeaderCorrection
from dicom_io.reading.scan import read_scan
from worker.admin.result_comparison import RerunVerdict, compare
from worker.audit.filters import ResultFilters
from worker.audit.records import ScanRecord, join_notes
from worker.audit.results import select_requested
from worker.core.provenance import ScanMetadata
from worker.db.engine import Database
from worker.db.paging import iter_rows
from worker.db.tables import Result
from worker.pipeline.reviewing import PlacedGrid, StandingReview, analyze_as_reviewed
from worker.results.reviews import decision_behind
from worker.results.studies import check_inputs, load_study
from worker.settings.model import Settings
from worker.trail.actions import Action
from worker.trail.writing import record_event

if TYPE_CHECKING:
    from ai.analyses.analyzer import Analyzer


class RerunRow(ScanRecord, frozen=True):
    """The verdict of one rerun. `values` is the number of measurements in the stored result."""

    result: int
    verdict: RerunVerdict
    values: int
    notes: str

    @property
    def agrees(self) -> bool:
        return self.verdict in (RerunVerdict.IDENTICAL, RerunVerdict.AGREES)


def rerun_all(settings: Settings, database: Database, filters: ResultFilters) -> Iterator[RerunRow]:
    """Rerun each matching result that a model produced, and log the verdict in the audit trail.

    A result whose file or models are gone gets the verdict `NOT_RUN`, with the reason.
    """
    query = select_requested(filters).where(Result.segmenter_sha256.is_not(None))
    for result in iter_rows(database, query.options(contains_eager(Result.scan)), Result.id):
        stored = Findings.model_validate(result.findings)
        assert stored.models is not None
        try:
            fresh = _recompute(settings, database, result, stored.models.runtime)
            verdict, notes = compare(result.findings, fresh)
            if fresh.models and fresh.models.runtime != stored.models.runtime:
                notes.append(f"Runtime was {stored.models.runtime}, now {fresh.models.runtime}.")
            values = len(list(stored.measurements()))
        except UserError as reason:
            verdict, notes, values = RerunVerdict.NOT_RUN, [str(reason)], 0
        if result.software_version != VERSION:
            notes.append(f"Version {result.software_version} made the result; this is {VERSION}.")
        with database.begin() as session:
            record_event(
                session, Action.RERUN, [result.scan_id], attempt=result.attempt, verdict=verdict
            )
        yield RerunRow(
            scan=result.scan_id,
            result=result.id,
            verdict=verdict,
            values=values,
            notes=join_notes(*notes),
        )


def _recompute(settings: Settings, database: Database, result: Result, runtime: str) -> Findings:
    """Analyse a result's input with the models that produced it. Raises UserError if it cannot."""
    path, models = settings.data_dir / result.scan.path, settings.models
    if result.scan.deleted_at or not path.exists():
        raise UserError("The scan's file is deleted or missing: send its study to octopacs again.")
    if result.input_sha256 != result.scan.sha256 and not result.scan.fingerprint:
        raise UserError("The stored scan's SHA-256 differs from the one recorded with the result.")
    segmenters = (models.segmenter, models.classifier / SEGMENTER_DIR, SHIPPED_SEGMENTER)
    analyzer = _analyzer(
        _locate("segmenter", result.segmenter_sha256, segmenters),
        _locate("classifier", result.classifier_sha256, (models.classifier, SHIPPED_CLASSIFIER)),
        runtime,
    )
    with database.begin() as session:
        study = load_study(session, result.scan_id, settings.data_dir)
        decision = decision_behind(session, result)
    check_inputs(database, settings.data_dir, result.scan, study)
    try:
        scan = read_scan(
            path,
            study[: (result.settings or {}).get("study_objects")],
            HeaderCorrection(eye=_corrected_eye(result)),
        )
    except ReadError as reason:
        raise UserError(f"The scan is no longer one that is analysed. {reason}") from None
    center = (
        ScanMetadata.model_validate(result.particulars).grid_center if result.particulars else None
    )
    # Without the stored segmentation, so that the model runs again too.
    review = StandingReview(decision) if decision else None
    return analyze_as_reviewed(scan, analyzer, lambda _: PlacedGrid(center), review)[0].findings


def _corrected_eye(result: Result) -> Eye | None:
    """Return the eye that a correction had given the scan when this result was made, if any."""
    codes = Findings.model_validate(result.findings).caution_codes
    return result.eye if CautionCode.EYE_CORRECTED in codes else None


def _locate(kind: str, sha256: str | None, candidates: tuple[Path, ...]) -> Path:
    """Return the candidate folder that holds the model with this SHA-256."""
    for folder in candidates:
        with suppress(UserError):
            if Card.read(folder).sha256 == sha256:
                return folder
    raise UserError(
        f"The {kind} {sha256} was not found: set OCTOPACS_MODELS__{kind.upper()} to its folder."
    )


@cache
def _analyzer(segmenter: Path, classifier: Path, runtime: str) -> "Analyzer":
    """Load the models on the result's runtime, or on the default one if this machine lacks it."""
    from ai.analyses.analyzer import Analyzer

    with suppress(UserError, ValueError):
        return Analyzer(segmenter, classifier, Runtime(runtime))
    return Analyzer(segmenter, classifier)
