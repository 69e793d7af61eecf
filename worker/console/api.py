"""Read-only API routes: the data behind the console's pages, and every audit query."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, create_model

from worker.audit.filters import Number, Options
from worker.audit.formats import Format, render
from worker.audit.queries import AUDIT_QUERIES, AuditQuery
from worker.console.auth import Reader, require_admin
from worker.console.scan_detail import ScanDetail, load_scan_detail
from worker.console.worklist import Worklist, WorklistQuery, load_worklist
from worker.core.enums import Rights
from worker.health.overview import Overview
from worker.trail.actions import Action

router = APIRouter()

_MEDIA_TYPES = {Format.JSON: "application/json", Format.CSV: "text/csv"}


class CurrentUser(BaseModel):
    name: str
    role: Rights
    csrf: str | None = Field(description="Send as X-CSRF-Token in a POST with no bearer token.")


class OutputOptions(Options, frozen=True):
    format: Literal["json", "csv"] = "json"
    limit: Number | None = Field(None, description="Maximum number of rows. Default: all.")


@router.get("/me", name="me", tags=["console"])
def me(user: Reader) -> CurrentUser:
    """Get the authenticated user's name, role and CSRF token."""
    return CurrentUser(name=user.actor.name, role=user.rights, csrf=user.csrf)


@router.get("/worklist", name="newest_scans", tags=["console"])
def newest_scans(user: Reader, query: Annotated[WorklistQuery, Query()]) -> Worklist:
    """List scans, newest first and 50 to a page."""
    return load_worklist(user, query)


@router.get("/scans/{scan}", name="one_scan", tags=["console"])
def one_scan(user: Reader, scan: Number) -> ScanDetail:
    """Get one scan with its current result, deliveries, provenance and timeline."""
    return load_scan_detail(user, scan)


@router.get("/operations", name="operations", tags=["console"])
def operations(user: Reader) -> Overview:
    """Get the service's status: alarms, queue, destinations, turnaround, scanners and drift."""
    return user.site.overviews.latest()


def _audit_endpoint(query: AuditQuery) -> Callable[..., Response]:
    """Build the endpoint that streams an audit query's records as JSON or CSV."""
    model = create_model(f"{query.name}_query", __base__=(OutputOptions, query.options))

    def endpoint(user: Reader, params: Annotated[model, Query()]) -> Response:
        values = dict(params)
        form, limit = Format(values.pop("format")), values.pop("limit")
        records = query.run_logged(user.database, query.options(**values), Action.EXPORT, limit)
        download = {"Content-Disposition": f'attachment; filename="{query.name}.csv"'}
        return StreamingResponse(
            _in_chunks(render(query.record, records, form)),
            media_type=_MEDIA_TYPES[form],
            headers=download if form == Format.CSV else None,
        )

    return endpoint


def _in_chunks(pieces: Iterator[str]) -> Iterator[str]:
    """Join pieces into larger chunks, because each streamed chunk costs a thread switch."""
    while chunk := "".join(islice(pieces, 100)):
        yield chunk


for each in AUDIT_QUERIES:
    router.add_api_route(
        f"/audit/{each.name}",
        _audit_endpoint(each),
        name=each.name,
        description=each.ask.__doc__,
        tags=["audit"],
        response_model=list[each.record],  # type: ignore[name-defined]
        responses={200: {"content": {"text/csv": {}}}},
        dependencies=[Depends(require_admin)] if each.is_confidential else [],
    )
