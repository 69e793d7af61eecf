"""Keep a scan's unsigned edits, so that they survive a reload and nobody overwrites another's."""

from pydantic import BaseModel, Field
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ai.core.edits import NO_EDITS, Edits
from ai.core.errors import UserError
from worker.audit.filters import Number
from worker.core.enums import ScanState
from worker.db.engine import now
from worker.db.tables import Draft, Result, Scan
from worker.results.reviews import decision_behind


class ConflictError(UserError):
    """A scan's result or draft is no longer the one that the reviewer has open."""


class OpenVersion(BaseModel, frozen=True, extra="forbid"):
    """Which result and which draft a reviewer has before them."""

    result: Number
    revision: int = Field(ge=0, description="Of the draft, or 0 if there is none.")


def find_draft(session: Session, scan_id: int) -> Draft | None:
    return session.scalar(select(Draft).filter_by(scan_id=scan_id))


def edits_behind(session: Session, result: Result | None) -> Edits:
    """Return the edits that a result was made with."""
    decision = decision_behind(session, result) if result else None
    return decision.edits if decision else NO_EDITS


def lock_for_review(
    session: Session, scan_id: int, seen: OpenVersion, editor: str, *, take_over: bool = False
) -> Result:
    """Lock a scan and return its result. Raise ConflictError unless `seen` is still current, and
    any draft is the editor's own.
    """
    scan, draft = session.get_one(Scan, scan_id, with_for_update=True), find_draft(session, scan_id)
    if draft and draft.editor != editor and not take_over:
        raise ConflictError(f"{draft.editor} is editing this scan. You can take their draft over.")
    result = scan.current_result
    if not (result and result.id == seen.result and scan.state == ScanState.ANALYZED):
        raise ConflictError("The scan was signed, withdrawn or analysed again. Reload it.")
    if not result.segmenter_sha256:
        raise ConflictError("The scan has no result to review.")
    if seen.revision != (draft.revision if draft else 0):
        raise ConflictError("The draft has changed in another window. Reload the scan.")
    return result


def save_draft(session: Session, scan_id: int, editor: str, edits: Edits) -> int:
    """Store the edits of a scan that `lock_for_review` has locked, and return their revision."""
    # Revisions start from the time, so that a stale window never meets its own in a later draft.
    first = round(now(session).timestamp() * 1e6)
    draft = find_draft(session, scan_id) or Draft(scan_id=scan_id, revision=first)
    if draft.editor != editor:
        draft.editor, draft.started_at = editor, now(session)
    draft.revision, draft.edits = draft.revision + 1, edits.model_dump(mode="json")
    session.add(draft)
    return draft.revision


def discard_draft(session: Session, scan_id: int, editor: str) -> None:
    session.execute(delete(Draft).filter_by(scan_id=scan_id, editor=editor))
