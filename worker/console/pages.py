"""The console's HTML pages: worklist, scan, patient and operations."""

from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from ai.core.anatomy import SEGMENTS
from worker.audit.filters import Number, Text
from worker.audit.records import Patient
from worker.audit.results import HistoryFilters, history
from worker.console.auth import Reader, User
from worker.console.charts import build_charts
from worker.console.csrf import check_csrf
from worker.console.scan_detail import ScanDetail, get_scan, load_scan_detail
from worker.console.scan_files import ScanFiles
from worker.console.templating import render
from worker.console.worklist import Tab, WorklistQuery, load_worklist
from worker.pipeline.comparability import are_of_several_people
from worker.results.stored_history import load_history

router = APIRouter(include_in_schema=False)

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
    from dicom_io.writing.codes import SEGMENT_STYLES

    detail = load_scan_detail(user, scan)
    return render(
        request,
        "scan",
        detail=detail,
        files=ScanFiles.of(user, scan),
        sides=_side_labels(detail),
        colors={each: f"#{bytes(SEGMENT_STYLES[each].rgb).hex()}" for each in SEGMENTS},
        destinations=[each.name for each in user.site.settings.destinations],
        done=done,
        count=count,
    )


@router.get("/scans/{scan}/patient")
def patient_page(request: Request, user: Reader, scan: Number) -> Response:
    """Show the history of a scan's patient. The URL names the scan, to keep patient IDs out."""
    with user.database.begin() as session:
        patient = Patient.of(get_scan(session, scan)[0])
        past = load_history(session, scan, user.site.settings.data_dir)
    if not patient.id:
        raise HTTPException(404, f"Scan {scan} has no patient ID, so no history can be shown.")
    visits = list(history(user.database, HistoryFilters(patient=patient.id, issuer=patient.issuer)))
    user.record_view("patient", {scan, *(each.scan for each in visits)})
    acquisitions = [each.acquisition for each in past.scans]
    return render(
        request,
        "patient",
        patient=patient,
        births=sorted({each.birth_date for each in acquisitions if each.birth_date}),
        is_shared_id=are_of_several_people(acquisitions),
        neuritis=past.neuritis,
        charts=build_charts(past),
        visits=visits,
        search_url=_search_url(user, patient.id),
    )


@router.get("/operations")
def operations_page(request: Request, user: Reader, done: _Done = None, count: int = 0) -> Response:
    overview = user.site.overviews.latest()
    return render(request, "operations", overview=overview, done=done, count=count)


def _search_url(user: User, text: str) -> str:
    encrypted = user.site.search_cipher.encrypt(text.strip().encode()).decode()
    return f"/?{urlencode({'found': encrypted})}" if text.strip() else "/"


def _side_labels(detail: ScanDetail) -> tuple[str, ...]:
    """Return the anatomical directions of the source's first and last columns, if known."""
    from worker.rendering.overlay import side_labels

    if not (metadata := detail.particulars):
        return ()
    return side_labels(metadata.acquisition.protocol.angle_deg)[:: -1 if metadata.mirrored else 1]
