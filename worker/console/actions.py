"""Routes for an administrator's retry, resend and withdraw, as API calls and as HTML forms."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from worker.admin import resending, retrying, withdrawing
from worker.admin.correcting import WithdrawnObject
from worker.admin.refilings import StatedReason
from worker.admin.resending import ResendCounts
from worker.admin.retrying import RetryCounts
from worker.admin.selection import Selection
from worker.audit.filters import Number, Options, Text
from worker.audit.formats import printable
from worker.console.auth import Administrator, User, require_admin
from worker.console.csrf import check_csrf
from worker.console.scan_detail import get_scan
from worker.core.enums import ScanState
from worker.storage.spool import Spool

ADMIN_GUARDS = [Depends(require_admin), Depends(check_csrf)]
api = APIRouter(tags=["corrections"], dependencies=ADMIN_GUARDS)
forms = APIRouter(include_in_schema=False, dependencies=ADMIN_GUARDS)


class ResendRequest(Options, frozen=True):
    to: Text | None = Field(None, description="Destination name. Default: those of the route.")


class WithdrawRequest(Options, frozen=True):
    reason: StatedReason


class WithdrawResponse(BaseModel):
    taken_back: list[WithdrawnObject] = Field(description="Objects that were withdrawn.")
    analyzed_again: list[int] = Field(description="Requeued scans whose reports showed it.")
    left_without_report: list[int] = Field(description="Affected scans whose files are deleted.")


@api.post("/retry", name="retry_all")
def retry_all(user: Administrator) -> RetryCounts:
    """Retry every undelivered object now, and requeue every scan that ran out of attempts."""
    return retrying.retry(user.site.settings, user.database, Selection())


@api.post("/scans/{scan}/retry", name="retry")
def retry(user: Administrator, scan: Number) -> RetryCounts:
    """Retry one scan's undelivered objects now, and requeue the scan if it ran out of attempts."""
    return retrying.retry(user.site.settings, user.database, _select_scan(user, scan))


@api.post("/scans/{scan}/resend", name="resend")
def resend(user: Administrator, scan: Number, body: ResendRequest | None = None) -> ResendCounts:
    """Send the scan and its current results again, with the same UIDs."""
    to = body.to if body else None
    return resending.resend(user.site.settings, user.database, _select_scan(user, scan), to)


@api.post("/scans/{scan}/withdraw", name="withdraw")
def withdraw(user: Administrator, scan: Number, body: WithdrawRequest) -> WithdrawResponse:
    """Withdraw a scan's results, and send a rejection note to each PACS that may hold them."""
    with user.database.begin() as session:
        state = get_scan(session, scan)[0].state
        if state in (ScanState.WITHDRAWN, ScanState.ERASED):
            raise HTTPException(409, f"Scan {scan} is already {state}.")
    spool = Spool(user.site.settings.data_dir)
    done = withdrawing.withdraw(user.database, spool, scan, printable(body.reason))
    return WithdrawResponse(
        taken_back=[WithdrawnObject.model_validate(each) for each in done.taken_back],
        analyzed_again=done.redone,
        left_without_report=done.left,
    )


@forms.post("/retry")
def retry_all_form(user: Administrator) -> Response:
    done = retry_all(user)
    return _redirect("/operations", "retry", done.scans + done.objects)


@forms.post("/scans/{scan}/retry")
def retry_form(user: Administrator, scan: Number) -> Response:
    done = retry(user, scan)
    return _redirect(f"/scans/{scan}", "retry", done.scans + done.objects)


@forms.post("/scans/{scan}/resend")
def resend_form(user: Administrator, scan: Number, to: Annotated[Text, Form()] = "") -> Response:
    return _redirect(f"/scans/{scan}", "resend", resend(user, scan, ResendRequest(to=to)).objects)


@forms.post("/scans/{scan}/withdraw")
def withdraw_form(
    user: Administrator,
    scan: Number,
    reason: Annotated[Text, Form(), Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")],
) -> Response:
    """Withdraw a scan and show its page. A form that is sent twice keeps the first reason."""
    _select_scan(user, scan)
    spool = Spool(user.site.settings.data_dir)
    withdrawing.withdraw(user.database, spool, scan, printable(reason.strip()))
    return RedirectResponse(f"/scans/{scan}", 303)


def _select_scan(user: User, scan: int) -> Selection:
    """Return a selection of one scan, or answer 404 if it does not exist."""
    with user.database.begin() as session:
        get_scan(session, scan)
    return Selection([scan])


def _redirect(path: str, done: str, count: int) -> Response:
    return RedirectResponse(f"{path}?done={done}&count={count}", 303)
