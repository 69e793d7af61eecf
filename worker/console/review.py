"""API routes to check, mend and sign a result."""

from datetime import datetime

from fastapi import APIRouter, BackgroundTasks, Depends, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from ai.core.codes import QualityCode
from ai.core.edits import Edits, Point
from ai.core.findings import Findings, Review
from worker.admin import reprocessing
from worker.admin.selection import Selection
from worker.audit.filters import Number
from worker.console.auth import Reader, Reviewer, User, require_reviewer
from worker.console.csrf import check_csrf
from worker.console.pictures import Octets
from worker.console.scan_detail import get_scan
from worker.console.scan_files import decode_ahead
from worker.core.enums import UNFINISHED, ScanState
from worker.db.tables import Result
from worker.patients.stored_history import load_history
from worker.review import drafts, signing
from worker.review.listing import ReviewList, load_review_list, next_to_review
from worker.review.measuring import Layout, Numbers, ResultUnderReview

router = APIRouter(tags=["review"])

_PATH = "/scans/{scan}/review"
_GUARDS = [Depends(require_reviewer), Depends(check_csrf)]
_MAX_DRAFT_BYTES = 8 << 20


class Editor(BaseModel):
    name: str
    since: datetime


class ReviewState(BaseModel):
    """All that a reviewer needs of a scan, in the source's frames and columns."""

    scan: int
    result: int | None
    is_queued: bool
    may_review: bool
    can_edit: bool = Field(description="Whether it has lines, made by the current model.")
    needs_analysis: bool = Field(description="Whether a new analysis may give it such lines.")
    held: bool
    signature: Review | None
    is_rejected: bool = Field(description="Signing it again without `reject` reverses that.")
    layout: Layout | None
    edits: Edits = Field(description="The draft, or else the edits of the last signature.")
    revision: int
    editor: Editor | None = Field(description="Someone else who has a draft.")
    numbers: Numbers | None
    least_sure: list[Point]
    previous_scan: int | None = Field(description="The last visit of this eye.")
    next_scan: int | None = Field(description="The next in the review list.")


class DraftRequest(drafts.OpenVersion, frozen=True):
    edits: Edits
    take_over: bool = Field(False, description="Replace someone else's draft.")


class DraftResponse(BaseModel):
    revision: int
    numbers: Numbers


class SignResponse(BaseModel):
    next_scan: int | None


@router.get("/reviews", name="review_list")
def review_list(user: Reader) -> ReviewList:
    """List the first 50 results that are not signed, the doubtful first."""
    with user.database.begin() as session:
        listing = load_review_list(session)
    user.record_view("reviews", [each.scan for each in listing.scans], in_parts=True)
    return listing


@router.get(_PATH, name="review_state")
def review_state(
    user: Reader, scan: Number, later: BackgroundTasks, signed: bool = False
) -> ReviewState:
    """Get a scan's edits and the numbers that they give. With `signed`, leave out any draft."""
    name = user.actor.name
    with user.database.begin() as session:
        row, result = get_scan(session, scan)
        result = result if result and result.segmenter_sha256 else None
        draft = None if signed else drafts.find_draft(session, scan)
        edits = Edits.model_validate(draft.edits) if draft else drafts.edits_behind(session, result)
        previous = result and _previous_visit(session, result)
        next_scan = next_to_review(session, result, name)
        is_outdated = bool(result and not signed and signing.has_older_segmenter(session, result))
    user.record_view("review", [scan], in_parts=True)
    if next_scan and user.may_review and not signed:
        later.add_task(decode_ahead, user, next_scan)
    opened = result and _open(user, result)
    findings = Findings.model_validate(result.findings) if result else None
    editable = opened if opened and opened.stored and not is_outdated else None
    edits = editable.fitted(edits) if editable else edits
    return ReviewState(
        scan=scan,
        result=result.id if result else None,
        is_queued=row.state in UNFINISHED,
        may_review=user.may_review and row.state == ScanState.ANALYZED,
        can_edit=bool(editable),
        needs_analysis=is_outdated or bool(opened and not (editable or opened.failed_unsegmented)),
        held=bool(result and result.held),
        signature=findings.signature if findings else None,
        is_rejected=bool(findings and QualityCode.REJECTED_BY_REVIEWER in findings.quality.codes),
        layout=editable.layout() if editable else None,
        edits=edits,
        revision=draft.revision if draft else 0,
        editor=Editor(name=draft.editor, since=draft.started_at)
        if draft and draft.editor != name
        else None,
        numbers=opened.measure(edits, is_new=False)[1] if opened else None,
        least_sure=editable.least_sure() if editable else [],
        previous_scan=previous,
        next_scan=next_scan,
    )


@router.get(f"{_PATH}/surfaces", name="surfaces", response_class=Octets)
def surfaces(user: Reader, scan: Number) -> Octets:
    """Get the model's surfaces, as little-endian float32 rows in (frames, 8, columns)."""
    return Octets(_editable(user, scan).surfaces().astype("<f4").tobytes())


@router.get(f"{_PATH}/readable", name="readable", response_class=Octets)
def readable(user: Reader, scan: Number) -> Octets:
    """Get a byte for each A-scan. Its bits say what is measured: 1 total, 2 layers, 4 fluid.

    A ring scan has only 2, for the RNFL, and 8 where it is too dark to count even if trusted.
    """
    return Octets(_editable(user, scan).readable().tobytes())


@router.get(f"{_PATH}/fluid", name="fluid", response_class=Octets)
def fluid(user: Reader, scan: Number) -> Octets:
    """Get the model's fluid, as little-endian uint16 runs: frame, row, column, length and label."""
    return Octets(_editable(user, scan).fluid().astype("<u2").tobytes())


@router.put(
    f"{_PATH}/draft", name="save_draft", dependencies=_GUARDS, max_body_size=_MAX_DRAFT_BYTES
)
def save_draft(user: Reviewer, scan: Number, body: DraftRequest) -> DraftResponse:
    """Replace a scan's draft, and get the numbers that it gives. Invalid edits change nothing."""
    _, numbers = _editable(user, scan).measure(body.edits, is_new=True)
    with user.database.begin() as session:
        drafts.lock_for_review(session, scan, body, user.actor.name, take_over=body.take_over)
        revision = drafts.save_draft(session, scan, user.actor.name, body.edits)
    return DraftResponse(revision=revision, numbers=numbers)


@router.delete(f"{_PATH}/draft", name="discard_draft", dependencies=_GUARDS, status_code=204)
def discard_draft(user: Reviewer, scan: Number) -> None:
    """Discard your own draft of a scan."""
    with user.database.begin() as session:
        drafts.discard_draft(session, scan, user.actor.name)


@router.post(f"{_PATH}/sign", name="sign", dependencies=_GUARDS)
def sign(user: Reviewer, scan: Number, body: signing.SignRequest) -> SignResponse:
    """Sign a scan's saved draft, or reject the scan. A worker then makes its new objects."""
    with user.database.begin() as session:
        next_scan = next_to_review(session, get_scan(session, scan)[1], user.actor.name)
    signing.sign(user.site.settings, user.database, scan, body)
    return SignResponse(next_scan=next_scan)


@router.post(f"{_PATH}/prepare", name="prepare", dependencies=_GUARDS, status_code=204)
def prepare(user: Reviewer, scan: Number) -> None:
    """Analyse a scan again, so that its segmentation is stored and can be edited."""
    with user.database.begin() as session:
        if (state := get_scan(session, scan)[0].state) != ScanState.ANALYZED:
            raise HTTPException(409, f"Scan {scan} is {state}.")
    reprocessing.reprocess(user.site.settings, user.database, Selection([scan]), outdated=False)


def _open(user: User, result: Result) -> ResultUnderReview:
    return ResultUnderReview.load(user.site.database, user.site.settings.data_dir, result)


def _editable(user: User, scan: int) -> ResultUnderReview:
    with user.database.begin() as session:
        row, result = get_scan(session, scan)
    if not result and row.state in UNFINISHED:
        raise drafts.ConflictError("The scan was signed, or is being analysed again. Reload it.")
    if not (result and (opened := _open(user, result)).stored):
        raise HTTPException(404, f"No segmentation of scan {scan} is stored.")
    user.record_view("review", [scan], in_parts=True)
    return opened


def _previous_visit(session: Session, result: Result) -> int | None:
    """Return the last scan of this eye that passed quality on an earlier day."""
    if not ((own := result.acquisition) and own.day):
        return None
    visits = load_history(session, result.scan_id).of_eye(own)
    earlier = (e for e in reversed(visits) if (e.acquisition.day or own.day) < own.day)
    return next((each.scan_id for each in earlier if each.findings.quality.passed), None)
