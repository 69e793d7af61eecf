"""The four pages."""

from contextlib import suppress
from typing import Annotated, Literal
from urllib.parse import urlencode

from cryptography.fernet import InvalidToken
from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from ai.core.anatomy import SEGMENTS
from worker.audit.filters import Number, Text
from worker.audit.records import Patient
from worker.audit.results import OnePatient, history
from worker.console.charts import charts
from worker.console.forgery import check_csrf
from worker.console.rendering import page
from worker.console.scan_detail import ScanDetail, load_scan_detail, scan_numbered
from worker.console.scan_files import ScanFiles
from worker.console.visitors import Reader, Visitor
from worker.console.worklist import Show, Wanted, worklist
from worker.pipeline.comparability import are_of_several_people
from worker.results.stored_history import history_of

router = APIRouter(include_in_schema=False)

Done = Literal["retry", "resend"] | None


@router.get("/")
def worklist_page(
    request: Request,
    visitor: Reader,
    found: str = "",
    show: Show = Show.ALL,
    before: Number | None = None,
) -> Response:
    search = ""
    with suppress(InvalidToken, ValueError):
        search = visitor.site.seal.decrypt(found).decode() if found else ""
    wanted = Wanted(search=search, show=show, before=before)
    listed = worklist(visitor, wanted)
    return page(request, "worklist", wanted=wanted, listed=listed, found=found, tabs=list(Show))


@router.post("/search", dependencies=[Depends(check_csrf)])
def search(visitor: Reader, text: Annotated[Text, Form()] = "") -> Response:
    return RedirectResponse(_search_address(visitor, text), 303)


@router.get("/scans/{scan}")
def scan_page(
    request: Request, visitor: Reader, scan: Number, done: Done = None, count: int = 0
) -> Response:
    from dicom_io.writing.codes import SEGMENT_STYLES

    found = load_scan_detail(visitor, scan)
    return page(
        request,
        "scan",
        it=found,
        shelf=ScanFiles.of(visitor, scan),
        ends=_ends(found),
        colors={each: f"#{bytes(SEGMENT_STYLES[each].rgb).hex()}" for each in SEGMENTS},
        destinations=[each.name for each in visitor.site.settings.destinations],
        done=done,
        count=count,
    )


@router.get("/scans/{scan}/patient")
def patient_page(request: Request, visitor: Reader, scan: Number) -> Response:
    """By way of a scan, so that no address holds a patient's ID."""
    with visitor.database.begin() as session:
        patient = Patient.of(scan_numbered(session, scan)[0])
        past = history_of(session, scan, visitor.site.settings.data_dir)
    if not patient.id:
        raise HTTPException(404, f"Scan {scan} has no patient ID, so it has no history.")
    visits = list(history(visitor.database, OnePatient(patient=patient.id, issuer=patient.issuer)))
    visitor.sees("patient", {scan, *(each.scan for each in visits)})
    acquisitions = [each.acquisition for each in past.scans]
    return page(
        request,
        "patient",
        patient=patient,
        births=sorted({each.birth_date for each in acquisitions if each.birth_date}),
        is_shared=are_of_several_people(acquisitions),
        neuritis=past.neuritis,
        charts=charts(past),
        visits=visits,
        all_scans=_search_address(visitor, patient.id),
    )


@router.get("/operations")
def operations_page(
    request: Request, visitor: Reader, done: Done = None, count: int = 0
) -> Response:
    return page(request, "operations", it=visitor.site.overviews.latest(), done=done, count=count)


def _search_address(visitor: Visitor, text: str) -> str:
    sealed = visitor.site.seal.encrypt(text.strip().encode()).decode()
    return f"/?{urlencode({'found': sealed})}" if text.strip() else "/"


def _ends(found: ScanDetail) -> tuple[str, ...]:
    """Of the source's first column, and its last."""
    from worker.rendering.overlay import end_names

    if not (kept := found.particulars):
        return ()
    return end_names(kept.acquisition.protocol.angle_deg)[:: -1 if kept.mirrored else 1]
