"""Routes to correct a scan's patient or eye, and to undo that, as API calls and as HTML forms."""

from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from worker.admin.correcting import CorrectionOutcome, Corrector
from worker.admin.refilings import CorrectionRequest, StatedReason
from worker.audit.filters import Number, Options
from worker.console.actions import ADMIN_GUARDS
from worker.console.auth import Administrator, User
from worker.console.templating import render
from worker.storage.spool import Spool

api = APIRouter(tags=["corrections"], dependencies=ADMIN_GUARDS)
forms = APIRouter(include_in_schema=False, dependencies=ADMIN_GUARDS)

T = TypeVar("T", bound=Options)
_Fields = list[tuple[str, str]]


class UndoRequest(Options, frozen=True):
    reason: StatedReason


@api.post("/corrections", name="correct")
def correct(
    user: Administrator, body: CorrectionRequest, preview: bool = False
) -> CorrectionOutcome:
    """Merge or split patients, move scans or change their eye. A preview changes nothing."""
    return _viewed(user, _corrector(user, preview).correct(body))


@api.post("/corrections/{correction}/undo", name="undo")
def undo(
    user: Administrator, correction: Number, body: UndoRequest, preview: bool = False
) -> CorrectionOutcome:
    """Undo a correction, and replace the reports again. A preview changes nothing."""
    return _viewed(user, _corrector(user, preview).undo(correction, body.reason))


async def _filled_fields(request: Request) -> _Fields:
    """Return a form's fields in order, without empty ones and the CSRF token."""
    items = (await request.form()).multi_items()
    return [(name, str(value)) for name, value in items if name != "csrf" and str(value).strip()]


@forms.post("/scans/{scan}/correct")
def correction_form(
    request: Request,
    user: Administrator,
    scan: Number,
    fields: Annotated[_Fields, Depends(_filled_fields)],
) -> Response:
    """Show what a correction or an undo would change, or make it if the form confirms that."""
    values: dict[str, object] = dict(fields)
    preview, number = not values.pop("confirmed", None), values.pop("undo", None)
    if number:
        wanted = _validate(_UndoForm, values | {"correction": number})
        outcome = undo(user, wanted.correction, wanted, preview)
    else:
        values["scans"] = [value for name, value in fields if name == "scans"]
        outcome = correct(user, _validate(CorrectionRequest, values), preview)
    if preview:
        return render(request, "correction", scan=scan, outcome=outcome, fields=fields)
    return RedirectResponse(f"/scans/{scan}/patient", 303)


class _UndoForm(UndoRequest, frozen=True):
    correction: Number


def _validate(model: type[T], values: dict[str, object]) -> T:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None


def _corrector(user: User, preview: bool) -> Corrector:
    return Corrector(user.database, Spool(user.site.settings.data_dir), preview)


def _viewed(user: User, outcome: CorrectionOutcome) -> CorrectionOutcome:
    """Record a preview in the audit trail, since it names patients."""
    if outcome.correction is None:
        user.record_view("correction", outcome.scans)
    return outcome
