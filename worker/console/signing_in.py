"""Sign in with a token, and out again."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import RedirectResponse

from worker.access import logins, tokens
from worker.console.forgery import check_csrf, check_origin
from worker.console.rendering import page
from worker.console.site import Here
from worker.console.visitors import (
    COOKIE,
    Reader,
    check_way_in,
    is_through_proxy,
    note_failure,
    place_of,
)
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import record_event

router = APIRouter(include_in_schema=False, dependencies=[Depends(check_way_in)])

_OUR_PAGES = re.compile(r"/operations|/scans/[0-9]+(/patient)?|/\?[\w=&%-]+", re.ASCII)


def login_page(request: Request, then: str, *, status: int = 401, failed: bool = False) -> Response:
    answer = page(request, "login", status, then=_ours(then), failed=failed)
    answer.headers["WWW-Authenticate"] = "Bearer"
    return answer


@router.get("/login")
def ask_for_token(request: Request) -> Response:
    return login_page(request, "/", status=200)


@router.post("/login", dependencies=[Depends(check_origin)])
def sign_in(
    request: Request,
    site: Here,
    token: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "",
) -> Response:
    with site.database.begin() as session:
        if found := tokens.find(session, token):
            cookie = logins.start(session, found, site.settings.console)
            actor = Actor(found.holder, Via.TOKEN, place_of(request))
            record_event(session, Action.LOGIN, by=actor, token=found.id, role=found.role)
    if not found:
        note_failure(request, Via.TOKEN)
        return login_page(request, then, failed=True)
    answer = RedirectResponse(_ours(then), 303)
    is_encrypted = bool(site.settings.console.certificate) or is_through_proxy(request)
    answer.set_cookie(COOKIE, cookie, httponly=True, samesite="lax", secure=is_encrypted)
    return answer


@router.post("/logout", dependencies=[Depends(check_csrf)])
def sign_out(request: Request, visitor: Reader) -> Response:
    with visitor.database.begin() as session:
        logins.end(session, request.cookies.get(COOKIE, ""))
        record_event(session, Action.LOGOUT)
    answer = RedirectResponse("/login", 303)
    answer.delete_cookie(COOKIE)
    return answer


def _ours(path: str) -> str:
    return path if _OUR_PAGES.fullmatch(path) else "/"
