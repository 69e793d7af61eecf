"""Build the console's FastAPI app from its routers, static files and error handler."""

import logging

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from sqlalchemy.exc import DBAPIError, TimeoutError
from starlette.exceptions import HTTPException

from ai.core.edits import InvalidEditsError
from ai.core.errors import UserError
from ai.core.findings import NOTICE
from dicom_io.core.product import PRODUCT, VERSION
from worker.console import (
    actions,
    api,
    corrections,
    login,
    monitoring,
    pages,
    pictures,
    review,
    review_pages,
    trail_page,
)
from worker.console.caching import STATIC_DIR, STATIC_URL
from worker.console.state import ConsoleState
from worker.console.templating import render
from worker.db.engine import Database
from worker.db.failures import describe_failure, is_outage
from worker.review.drafts import ConflictError
from worker.settings.model import Settings

logger = logging.getLogger(__name__)

API = "/api/v1"
# uvicorn adds these security headers to every response, including its own error responses.
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; "
    "base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ErrorResponse(BaseModel):
    detail: str


def make_app(settings: Settings, database: Database) -> FastAPI:
    app = FastAPI(
        title=PRODUCT,
        version=VERSION,
        description=NOTICE,
        openapi_url=f"{API}/openapi.json",
        docs_url=None,  # Swagger UI and ReDoc would load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=16 << 10,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site = ConsoleState(settings, database)
    for router in (
        *(each.router for each in (login, pages, review_pages, trail_page, monitoring)),
        actions.forms,
        corrections.forms,
    ):
        app.include_router(router)
    error = {"model": ErrorResponse, "description": "Why the request failed."}
    for router in (api.router, actions.api, corrections.api, pictures.router, review.router):
        app.include_router(router, prefix=API, responses={"4XX": error, "5XX": error})
    app.mount(STATIC_URL, StaticFiles(directory=STATIC_DIR))
    for kind in (
        HTTPException,
        RequestValidationError,
        UserError,
        DBAPIError,
        TimeoutError,
        Exception,
    ):
        app.add_exception_handler(kind, _handle_error)
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    """Answer an error with JSON under the API, and otherwise with the login or error page."""
    status, message = _status_and_message(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    if request.url.path.startswith(API):
        return JSONResponse(ErrorResponse(detail=message).model_dump(), status, headers)
    if status == 401:
        return login.login_page(request, f"{request.url.path}?{request.url.query}".rstrip("?"))
    return render(request, "error", status, status_code=status, message=message)


def _status_and_message(error: Exception) -> tuple[int, str]:
    """Map an error to an HTTP status and a message.

    The text of an unexpected error is never shown, because it may hold patient data.
    """
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            first = error.errors()[0]
            name = next((e for e in reversed(first["loc"]) if isinstance(e, str)), "")
            return 422, f"{name}: {first['msg'].removeprefix('Value error, ')}."
        case InvalidEditsError():
            return 422, str(error)
        case ConflictError():
            return 409, str(error)
        case UserError():
            return 400, str(error)
        case _ if is_outage(error):
            return 503, "The database is unreachable or not writable. Run `octopacs doctor`."
        case DBAPIError():
            logger.error("%s", describe_failure(error), exc_info=error)
    return 500, "Internal error in the console. See its log for details."
