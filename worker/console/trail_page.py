"""The page on which an administrator reads the audit trail, newest event first."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import model_validator

from worker.audit.filters import Day, Number, Options, Text
from worker.audit.privacy import TrailFilters, newest_events
from worker.console.auth import Administrator
from worker.console.templating import render
from worker.trail.actions import Action

router = APIRouter(include_in_schema=False)

_PAGE_SIZE = 50


class TrailQuery(Options, frozen=True):
    """The page's filters. A patient is chosen by record, to keep patient IDs out of URLs."""

    scan: Number | None = None
    record: Number | None = None
    user: Text | None = None
    action: Action | None = None
    since: Day | None = None
    until: Day | None = None
    before: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_fields(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if str(value).strip()}

    def filters(self) -> TrailFilters:
        return TrailFilters(
            scan=[self.scan] if self.scan else [],
            action=[self.action] if self.action else [],
            **self.model_dump(include={"record", "user", "since", "until"}),
        )


@router.get("/trail")
def trail_page(
    request: Request, user: Administrator, query: Annotated[TrailQuery, Query()]
) -> Response:
    found = newest_events(user.database, query.filters(), query.before, _PAGE_SIZE + 1)
    events = found[:_PAGE_SIZE]
    user.record_view("trail", (scan for each in events for scan in each.scan_ids()))
    return render(
        request,
        "trail",
        events=events,
        older=events[-1].event if len(found) > _PAGE_SIZE else None,
        is_newest=query.before is None,
        given=query.model_dump(mode="json", exclude={"before"}, exclude_none=True),
        actions=sorted(Action),
    )
