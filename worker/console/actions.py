"""Retry, resend and withdraw: for the API, and for the pages' forms."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from worker.admin import resending, retrying
from worker.admin.resending import Resent
from worker.admin.retrying import Retried
from worker.admin.selection import Selection
from worker.audit.filters import Number, Options, Text
from worker.audit.formats import printable
from worker.console.forgery import check_csrf
from worker.console.scan_detail import scan_numbered
from worker.console.visitors import Administrator, Visitor, as_administrator
from worker.core.enums import ScanState
from worker.storage.spool import Spool

_GUARDS = [Depends(as_administrator), Depends(check_csrf)]
api = APIRouter(tags=["corrections"], dependencies=_GUARDS)
forms = APIRouter(include_in_schema=False, dependencies=_GUARDS)


class Resending(Options, frozen=True):
    to: Text | None = Field(None, description="A destination's name; by default, its route's.")


class Withdrawing(Options, frozen=True):
    reason: Text = Field(min_length=1, description="For the audit. It is not sent.")


class TakenBack(BaseModel):
    destination: str
    kind: str
    sop_instance_uid: str


class Withdrawn(BaseModel):
    taken_back: list[TakenBack] = Field(description="To delete in a PACS that ignores the note.")
    analyzed_again: list[int] = Field(description="Scans whose reports showed this one.")
    left_without_report: list[int] = Field(description="The same, but their files are deleted.")


@api.post("/retry", name="retry_all")
def retry_all(visitor: Administrator) -> Retried:
    """Try again now every undelivered object, and every scan that ran out of attempts."""
    return retrying.retry(visitor.database, Selection())


@api.post("/scans/{scan}/retry", name="retry")
def retry(visitor: Administrator, scan: Number) -> Retried:
    """The same, for one scan."""
    return retrying.retry(visitor.database, _only(visitor, scan))


@api.post("/scans/{scan}/resend", name="resend")
def resend(visitor: Administrator, scan: Number, asked: Resending | None = None) -> Resent:
    """Send the scan and its current results again, with the same UIDs."""
    to = asked.to if asked else None
    return resending.resend(visitor.site.settings, visitor.database, _only(visitor, scan), to)


@api.post("/scans/{scan}/withdraw", name="withdraw")
def withdraw(visitor: Administrator, scan: Number, asked: Withdrawing) -> Withdrawn:
    """Take its results back, with a rejection note to each PACS that may hold them."""
    from worker.admin import withdrawing  # which loads the DICOM writers

    with visitor.database.begin() as session:
        if (state := scan_numbered(session, scan)[0].state) in (
            ScanState.WITHDRAWN,
            ScanState.ERASED,
        ):
            raise HTTPException(409, f"Scan {scan} is {state} already.")
    spool = Spool(visitor.site.settings.data_dir)
    done = withdrawing.withdraw(visitor.database, spool, scan, printable(asked.reason))
    return Withdrawn(
        taken_back=[TakenBack.model_validate(e, from_attributes=True) for e in done.taken_back],
        analyzed_again=done.redone,
        left_without_report=done.left,
    )


@forms.post("/retry")
def retry_all_form(visitor: Administrator) -> Response:
    done = retry_all(visitor)
    return _back_to("/operations", "retry", done.scans + done.objects)


@forms.post("/scans/{scan}/retry")
def retry_form(visitor: Administrator, scan: Number) -> Response:
    done = retry(visitor, scan)
    return _back_to(f"/scans/{scan}", "retry", done.scans + done.objects)


@forms.post("/scans/{scan}/resend")
def resend_form(visitor: Administrator, scan: Number, to: Annotated[Text, Form()] = "") -> Response:
    return _back_to(f"/scans/{scan}", "resend", resend(visitor, scan, Resending(to=to)).objects)


@forms.post("/scans/{scan}/withdraw")
def withdraw_form(
    visitor: Administrator,
    scan: Number,
    reason: Annotated[Text, Form(), Field(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")],
) -> Response:
    withdraw(visitor, scan, Withdrawing(reason=reason))
    return RedirectResponse(f"/scans/{scan}", 303)


def _only(visitor: Visitor, scan: int) -> Selection:
    with visitor.database.begin() as session:
        scan_numbered(session, scan)
    return Selection([scan])


def _back_to(path: str, done: str, count: int) -> Response:
    return RedirectResponse(f"{path}?done={done}&count={count}", 303)
