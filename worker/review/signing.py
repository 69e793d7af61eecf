"""Sign a result as edited. The scan is queued, and its job makes the signed objects."""

from typing import Annotated

from pydantic import Field, StringConstraints
from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.core.edits import Edits
from ai.core.errors import UserError
from ai.core.eye_match import EyeMatch
from ai.core.findings import Findings, Review
from worker.audit.formats import printable
from worker.db.engine import Database, LockKind, acquire_lock, now
from worker.db.tables import Remeasurement, Result, Scan, SignedReview, VesselMatch
from worker.pipeline.reviewing import Decision, numbers_sha256
from worker.queue.claims import requeue, study_is_retained
from worker.results.invalidation import invalidate_results
from worker.review.drafts import (
    OpenVersion,
    discard_draft,
    edits_behind,
    find_draft,
    lock_for_review,
)
from worker.review.measuring import ResultUnderReview
from worker.settings.model import Settings
from worker.storage.reconciliation import commit_staged
from worker.storage.spool import Spool, StagedFiles
from worker.trail.actions import Action
from worker.trail.writing import actor_of, record_event


class SignRequest(OpenVersion, frozen=True):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] = Field(
        "", description="The report shows it. It is needed to reject, or to accept a failed check."
    )
    reject: bool = False


def sign(settings: Settings, database: Database, scan_id: int, request: SignRequest) -> None:
    """Sign a scan's draft, or its result if it has none, in the name of the database's actor.

    If that changes the result, what a PACS holds of it is rejected, with each report that shows it.
    """
    decision, is_changed = _decide(settings, database, scan_id, request)
    staged = StagedFiles(Spool(settings.data_dir), scan_id)

    def step(session: Session) -> None:
        acquire_lock(session, LockKind.PATIENT)
        result = lock_for_review(session, scan_id, request, decision.review.reviewer)
        if not session.scalar(select(Scan.id).where(Scan.id == scan_id, study_is_retained())):
            raise UserError("Retention has deleted this scan: analyse it again, and then sign it.")
        row = SignedReview(
            scan_id=scan_id, seen_result_id=result.id, decision=decision.model_dump(mode="json")
        )
        session.add(row)
        discard_draft(session, scan_id, decision.review.reviewer)
        result.review_rank = None
        result.scan.amends_history |= is_changed or result.held
        is_released = not result.held or any(each.result_id for each in result.scan.deliveries)
        if is_changed and is_released:
            _take_back(session, staged)
        requeue(session, Scan.id == scan_id)
        record_event(
            session,
            Action.REVIEW,
            [scan_id],
            number=row.id,
            changed=is_changed,
            rejected=request.reject,
        )

    commit_staged(database, staged, step)


def _decide(
    settings: Settings, database: Database, scan_id: int, request: SignRequest
) -> tuple[Decision, bool]:
    """Measure what is to be signed, with no lock held. Return it, and whether it is a change."""
    with database.begin() as session:
        reviewer, moment = actor_of(session).name, now(session)
        result = lock_for_review(session, scan_id, request, reviewer)
        draft, earlier = find_draft(session, scan_id), edits_behind(session, result)
        remeasured = session.scalar(
            select(Remeasurement.id).filter_by(result_id=result.id).limit(1)
        )
        was_measured = bool(remeasured) or any(each.quality_passed for each in result.scan.results)
        is_outdated = has_older_segmenter(session, result)
    edits, stored = (
        Edits.model_validate(draft.edits) if draft else earlier,
        Findings.model_validate(result.findings),
    )
    opened = ResultUnderReview.load(database, settings.data_dir, result)
    if not request.reject and (is_outdated or (edits != earlier and not opened.stored)):
        raise UserError(
            "An earlier model made this result, or its segmentation is lost: analyse it "
            "again, and then sign it."
        )
    findings, _ = opened.measure(edits, is_new=False)
    if not request.reason and (request.reject or findings.quality.accepted):
        raise UserError("Give a reason to reject a scan, or to accept one that failed a check.")
    editors = stored.review.editors if stored.review and earlier.describe() else []
    moved_at = stored.grid_moved_at
    if edits.center != earlier.center:
        moved_at = moment if edits.center else None
    decision = Decision(
        review=Review(
            reviewer=reviewer,
            organization=settings.review.organization,
            at=moment,
            changes=[] if request.reject else edits.describe(),
            editors=list(dict.fromkeys(editors + [reviewer] * (edits != earlier))),
            reason=printable(request.reason),
            changes_labels=edits.change_labels,
        ),
        edits=edits,
        is_rejection=request.reject,
        numbers_sha256=numbers_sha256(findings),
        classifier_sha256=result.classifier_sha256,
        carried_center=opened.carried_center(),
        grid_moved_at=moved_at,
    )
    if request.reject or not findings.quality.passed:
        return decision, was_measured
    return decision, numbers_sha256(stored) != decision.numbers_sha256 or edits != earlier


def has_older_segmenter(session: Session, result: Result) -> bool:
    """Whether the service has since used another segmenter, which signing would then run."""
    used = select(Result.segmenter_sha256).where(Result.segmenter_sha256.is_not(None))
    return session.scalar(used.order_by(Result.id.desc()).limit(1)) != result.segmenter_sha256


def _take_back(session: Session, staged: StagedFiles) -> None:
    """Invalidate a scan's results, but keep its vessel matches, which a person may have set."""
    same = select(VesselMatch.scan_id, VesselMatch.other_id).filter_by(verdict=EyeMatch.SAME)
    pairs = session.execute(same.where(VesselMatch.of([staged.scan_id]))).all()
    invalidate_results(session, staged)
    session.add_all(VesselMatch(scan_id=a, other_id=b, verdict=EyeMatch.SAME) for a, b in pairs)
