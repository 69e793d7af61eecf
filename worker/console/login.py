"""Routes to log in with an access token and to log out."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from worker.access import logins, tokens
from worker.console.auth import (
    SESSION_COOKIE,
    Reader,
    client_ip,
    enforce_proxy,
    is_through_proxy,
    record_failure,
)
from worker.console.csrf import check_origin
from worker.console.state import StateDep
from worker.console.templating import render
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import record_event

router = APIRouter(include_in_schema=False, dependencies=[Depends(enforce_proxy)])

_REDIRECT_TARGETS = re.compile(
    r"/operations|/scans/[0-9]+(/patient|/review)?|/(review|trail)?(\?[\w=&%+.-]+)?", re.ASCII
)


def login_page(request: Request, then: str, *, status: int = 401, failed: bool = False) -> Response:
    """Render the login form. `then` is the path to go to after a successful login."""
    response = render(request, "login", status, then=_safe_redirect(then), failed=failed)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


@router.get("/login")
def login_form(request: Request) -> Response:
    return login_page(request, "/", status=200)


@router.post("/login", dependencies=[Depends(check_origin)])
def sign_in(
    request: Request,
    site: StateDep,
    token: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "",
) -> Response:
    """Exchange a valid token for a session cookie, and record the attempt in the audit trail."""
    with site.database.begin() as session:
        if valid := tokens.find(session, token):
            logins.end(session, request.cookies.get(SESSION_COOKIE, ""))  # the one it replaces
            cookie = logins.start(session, valid, site.settings.console)
            actor = Actor(valid.holder, Via.TOKEN, client_ip(request))
            record_event(session, Action.LOGIN, by=actor, token=valid.id, role=valid.role)
    if not valid:
        record_failure(request, Via.TOKEN)
        return login_page(request, then, failed=True)
    response = RedirectResponse(_safe_redirect(then), 303)
    is_encrypted = bool(site.settings.console.certificate) or is_through_proxy(request)
    response.set_cookie(SESSION_COOKIE, cookie, httponly=True, samesite="lax", secure=is_encrypted)
    return response


@router.post("/logout", dependencies=[Depends(check_origin)])
def sign_out(request: Request, user: Reader) -> Response:
    """End the browser's session. It needs no CSRF token, because a tab from before the latest
    sign-in has an outdated one, and must still sign out.
    """
    with user.database.begin() as session:
        logins.end(session, request.cookies.get(SESSION_COOKIE, ""))
        record_event(session, Action.LOGOUT)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


def _safe_redirect(path: str) -> str:
    """Return `path` if it is a console page, or else "/", to prevent an open redirect."""
    return path if _REDIRECT_TARGETS.fullmatch(path) else "/"
