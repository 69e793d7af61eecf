"""The pages' data and every audit question, as JSON."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field, create_model

from worker.audit.filters import Number, Options
from worker.audit.formats import Format, render
from worker.audit.queries import AUDIT_QUERIES, AuditQuery
from worker.console.scan_detail import ScanDetail, load_scan_detail
from worker.console.visitors import Reader, as_administrator
from worker.console.worklist import Wanted, Worklist, worklist
from worker.core.enums import Rights
from worker.health.overview import Overview
from worker.trail.actions import Action

router = APIRouter()

_MEDIA = {Format.JSON: "application/json", Format.CSV: "text/csv"}


class Me(BaseModel):
    name: str
    role: Rights
    csrf: str | None = Field(description="Without a token, a POST needs this as X-CSRF-Token.")


class Output(Options, frozen=True):
    format: Literal["json", "csv"] = "json"
    limit: Number | None = Field(None, description="By default, the whole answer streams.")


@router.get("/me", name="me", tags=["console"])
def me(visitor: Reader) -> Me:
    return Me(name=visitor.actor.name, role=visitor.rights, csrf=visitor.csrf)


@router.get("/worklist", name="newest_scans", tags=["console"])
def newest_scans(visitor: Reader, wanted: Annotated[Wanted, Query()]) -> Worklist:
    """Fifty at a time."""
    return worklist(visitor, wanted)


@router.get("/scans/{scan}", name="one_scan", tags=["console"])
def one_scan(visitor: Reader, scan: Number) -> ScanDetail:
    """With the result that stands, and its timeline."""
    return load_scan_detail(visitor, scan)


@router.get("/operations", name="operations", tags=["console"])
def operations(visitor: Reader) -> Overview:
    """Alarms, queue, destinations, turnaround, scanners and drift."""
    return visitor.site.overviews.latest()


def _route(question: AuditQuery) -> Callable[..., Response]:
    both = create_model(f"{question.name}_query", __base__=(Output, question.options))

    def answer(visitor: Reader, asked: Annotated[both, Query()]) -> Response:
        given = dict(asked)
        form, limit = Format(given.pop("format")), given.pop("limit")
        records = question.answer(visitor.database, question.options(**given), Action.EXPORT, limit)
        saved = {"Content-Disposition": f'attachment; filename="{question.name}.csv"'}
        return StreamingResponse(
            _in_chunks(render(question.record, records, form)),
            media_type=_MEDIA[form],
            headers=saved if form == Format.CSV else None,
        )

    return answer


def _in_chunks(pieces: Iterator[str]) -> Iterator[str]:
    """Each costs a hop between threads."""
    while chunk := "".join(islice(pieces, 100)):
        yield chunk


for each in AUDIT_QUERIES:
    router.add_api_route(
        f"/audit/{each.name}",
        _route(each),
        name=each.name,
        description=each.ask.__doc__,
        tags=["audit"],
        response_model=list[each.record],  # type: ignore[name-defined]
        responses={200: {"content": {"text/csv": {}}}},
        dependencies=[Depends(as_administrator)] if each.is_confidential else [],
    )
