"""Who is asking: named by the proxy, by a token, or by a session that a token began."""

import hmac
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from dicom_io.network.callers import plain_address
from worker.access import logins, tokens
from worker.access.rights import is_a_name, rights_by_proxy
from worker.console.site import ConsoleState, Here, site_of
from worker.core.enums import Rights
from worker.db.engine import Database
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import acting_as, record_event

COOKIE = "octopacs_session"
_SECRET_HEADER, _LIVE_HEADER = "Octopacs-Proxy-Secret", "Octopacs-Live"
_BEARER = HTTPBearer(auto_error=False, description="From `octopacs token issue`.")


@dataclass(frozen=True)
class Visitor:
    site: ConsoleState
    actor: Actor
    rights: Rights
    csrf: str | None  # None for a program, whose token no browser sends of its own accord
    is_live: bool = False  # a page is refreshing itself

    @cached_property
    def database(self) -> Database:
        return acting_as(self.site.database, self.actor)

    @property
    def is_administrator(self) -> bool:
        return self.rights == Rights.ADMINISTRATOR

    def sees(self, what: str, scans: Iterable[int], *, in_parts: bool = False) -> None:
        """Before it is shown. What refreshes itself or comes in parts is noted now and then."""
        keys = {(self.actor, what, scan): scan for scan in scans}
        if is_repeated := in_parts or self.is_live:
            keys = {key: scan for key, scan in keys.items() if key not in self.site.views}
        if keys or not is_repeated:
            with self.database.begin() as session:
                record_event(session, Action.VIEW, keys.values(), of=what)
            self.site.views.add(keys)


def is_through_proxy(request: Request) -> bool:
    """An address would not do: on the proxy's own machine, any user could pose as it."""
    secret, given = site_of(request).proxy_secret, request.headers.get(_SECRET_HEADER, "")
    return bool(secret and hmac.compare_digest(given.encode("latin-1"), secret.encode()))


def check_way_in(request: Request, site: Here) -> None:
    if site.settings.console.only_through_proxy and not is_through_proxy(request):
        raise HTTPException(403, "This console is reached only through its proxy.")


def place_of(request: Request) -> str:
    if is_through_proxy(request):
        with suppress(ValueError):
            forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2]
            return str(ip_address(forwarded.strip().partition("%")[0]))
    return plain_address(request.client.host) if request.client else ""


def note_failure(
    request: Request, via: Via, name: str = "", action: Action = Action.LOGIN_FAILED
) -> None:
    """At most one in ten seconds for each name: strangers must not fill the trail."""
    site = site_of(request)
    if (name, action) not in site.failures:
        site.failures.add([(name, action)])
        with site.database.begin() as session:
            record_event(session, action, by=Actor(name, via, place_of(request)))


def identify(
    request: Request,
    site: Here,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> Visitor:
    check_way_in(request, site)
    visitor = _by_proxy(request, site) or _by_token(
        request, site, bearer.credentials if bearer else None
    )
    if visitor is None:
        raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})
    request.state.visitor = visitor
    return visitor


Reader = Annotated[Visitor, Depends(identify)]


def as_administrator(request: Request, visitor: Reader) -> Visitor:
    if not visitor.is_administrator:
        note_failure(request, visitor.actor.via, visitor.actor.name, Action.DENIAL)
        raise HTTPException(403, "That is for administrators.")
    return visitor


Administrator = Annotated[Visitor, Depends(as_administrator)]


def _by_proxy(request: Request, site: ConsoleState) -> Visitor | None:
    proxy = site.settings.console.proxy
    if not (proxy and site.proxy_secret and is_through_proxy(request)):
        return None
    if not (user := _header(request, proxy.user_header)):
        return None
    if not is_a_name(user):
        raise HTTPException(403, "The proxy gave a name that cannot be used.")
    groups = _header(request, proxy.groups_header).split(",")
    if (rights := rights_by_proxy(proxy, user, groups)) is None:
        note_failure(request, Via.PROXY, user)
        raise HTTPException(403, f"{user} is neither a reader nor an administrator here.")
    actor = Actor(user, Via.PROXY, place_of(request))
    if actor not in site.proxy_logins:  # the proxy keeps the session, so this is its first sign
        with site.database.begin() as session:
            record_event(session, Action.LOGIN, by=actor, role=rights)
    site.proxy_logins.add([actor])
    csrf = _csrf(site.proxy_secret, user)
    return Visitor(site, actor, rights, csrf, _LIVE_HEADER in request.headers)


def _by_token(request: Request, site: ConsoleState, bearer: str | None) -> Visitor | None:
    cookie, is_live = request.cookies.get(COOKIE), _LIVE_HEADER in request.headers
    if not (bearer or cookie):
        return None
    with site.database.begin() as session:
        if bearer:
            token, csrf = tokens.find(session, bearer), None
        else:
            token = logins.resume(
                session, cookie or "", site.settings.console, is_active=not is_live
            )
            csrf = _csrf(cookie or "", "")
    if token is None:
        if bearer:
            note_failure(request, Via.TOKEN)
        return None
    return Visitor(
        site, Actor(token.holder, Via.TOKEN, place_of(request)), Rights(token.role), csrf, is_live
    )


def _header(request: Request, name: str) -> str:
    """Twice, one of them is the visitor's own, which the proxy should have dropped."""
    if len(values := request.headers.getlist(name)) > 1:
        raise HTTPException(403, f"The proxy must replace the header {name}, not add to it.")
    return "".join(values).encode("latin-1").decode(errors="backslashreplace").strip()


def _csrf(secret: str, user: str) -> str:
    return hmac.digest(secret.encode(), f"csrf {user}".encode(), "sha256").hex()
