"""The console's HTML pages: worklist, scan, patient and operations."""

from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from worker.audit.filters import Number, Text
from worker.audit.history import HistoryFilters, history
from worker.audit.patients import CorrectionFilters, corrections, load_patients
from worker.console.auth import Reader, User
from worker.console.charts import build_charts
from worker.console.csrf import check_csrf
from worker.console.report_views import load_views
from worker.console.scan_detail import get_scan, load_scan_detail
from worker.console.templating import render
from worker.console.viewer import viewer_values
from worker.console.worklist import Tab, WorklistQuery, load_worklist
from worker.db.tables import PatientRecord
from worker.patients.stored_history import load_history

router = APIRouter(include_in_schema=False)

_MAX_WITH_SAME_ID = 20  # other records to list, of which a placeholder ID has many
_Done = Literal["retry", "resend"] | None  # the action that a form has just carried out


@router.get("/")
def worklist_page(
    request: Request,
    user: Reader,
    found: str = "",
    show: Tab = Tab.ALL,
    before: Number | None = None,
) -> Response:
    """Show the worklist. `found` is the encrypted search text; an invalid value is ignored."""
    search = ""
    with suppress(InvalidToken, ValueError):
        search = user.site.search_cipher.decrypt(found).decode() if found else ""
    query = WorklistQuery(search=search, show=show, before=before)
    listing = load_worklist(user, query)
    return render(request, "worklist", query=query, listing=listing, found=found, tabs=list(Tab))


@router.post("/search", dependencies=[Depends(check_csrf)])
def search(user: Reader, text: Annotated[Text, Form()] = "") -> Response:
    """Redirect to the worklist with the search text encrypted, so that no URL names a patient."""
    return RedirectResponse(_search_url(user, text), 303)


@router.get("/scans/{scan}")
def scan_page(
    request: Request, user: Reader, scan: Number, done: _Done = None, count: int = 0
) -> Response:
    detail = load_scan_detail(user, scan)
    return render(
        request,
        "scan",
        detail=detail,
        report=load_views(user, scan, with_pictures=False),
        **viewer_values(user, detail),
        destinations=[each.name for each in user.site.settings.destinations],
        done=done,
        count=count,
    )


@router.get("/scans/{scan}/patient")
def patient_page(request: Request, user: Reader, scan: Number) -> Response:
    """Show the history of a scan's patient. The URL names the scan, to keep patient IDs out."""
    with user.database.begin() as session:
        record = get_scan(session, scan)[0].record
        if not record.patient_id:
            raise HTTPException(404, f"Scan {scan} has no patient ID, so no history can be shown.")
        same_id = select(PatientRecord).filter_by(
            patient_id=record.patient_id, issuer=record.issuer
        )
        (patient,) = load_patients(session, [record])
        others = same_id.where(PatientRecord.id != record.id).limit(_MAX_WITH_SAME_ID)
        others_with_id = load_patients(session, session.scalars(others).all())
        past = load_history(session, scan)
    user.record_view("patient", {*patient.scans, *(each.scans[0] for each in others_with_id)})
    return render(
        request,
        "patient",
        scan=scan,
        patient=patient,
        others_with_id=others_with_id,
        neuritis=past.neuritis,
        charts=build_charts(past),
        visits=list(history(user.database, HistoryFilters(record=record.id))),
        corrections=list(corrections(user.database, CorrectionFilters(record=record.id))),
        search_url=_search_url(user, patient.patient_id),
    )


@router.get("/operations")
def operations_page(request: Request, user: Reader, done: _Done = None, count: int = 0) -> Response:
    overview = user.site.overviews.latest()
    return render(request, "operations", overview=overview, done=done, count=count)


def _search_url(user: User, text: str) -> str:
    encrypted = user.site.search_cipher.encrypt(text.strip().encode()).decode()
    return f"/?{urlencode({'found': encrypted})}" if text.strip() else "/"
