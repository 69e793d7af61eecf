"""Load what a reviewer has signed for a scan, and the segmentation that they saw."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from ai.analyses.stored_cube import StoredCube
from worker.db.engine import Database
from worker.db.tables import Result, SignedReview
from worker.pipeline.reviewing import Decision, StandingReview
from worker.storage.integrity import intact_path

CUBE = "cube"  # the key in `Result.files` of the .npz file that holds the model's segmentation


def last_review(session: Session, scan_id: int) -> SignedReview | None:
    signed = select(SignedReview).filter_by(scan_id=scan_id)
    return session.scalar(signed.order_by(SignedReview.id.desc()).limit(1))


def decision_behind(session: Session, result: Result) -> Decision | None:
    """Return the signed decision that a result was made with, if any."""
    signed = session.get(SignedReview, result.review_id) if result.review_id else None
    return Decision.model_validate(signed.decision) if signed else None


def load_standing(
    database: Database, root: Path, review: SignedReview | None
) -> StandingReview | None:
    if review is None:
        return None
    with database.begin() as session:
        seen = session.get_one(Result, review.seen_result_id)
    path = cube_path(database, root, seen)
    cube = StoredCube.load_npz(path) if path else None
    return StandingReview(Decision.model_validate(review.decision), cube)


def cube_path(database: Database, root: Path, result: Result) -> Path | None:
    """Return the file of a result's segmentation, or None if it has none that is whole."""
    return intact_path(database, root, result.scan_id, (result.files or {}).get(CUBE))
