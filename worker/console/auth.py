"""Authenticate and authorize requests, by proxy header, bearer token or session cookie."""

import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy import select

from dicom_io.network.callers import plain_address
from worker.access import logins, tokens
from worker.access.rights import is_valid_name, rights_by_proxy
from worker.console.state import ConsoleState, StateDep, get_state
from worker.core.enums import Rights
from worker.db.engine import Database
from worker.db.tables import Scan
from worker.trail.actions import Action, Actor, Via
from worker.trail.writing import acting_as, record_event

SESSION_COOKIE = "octopacs_session"
_SECRET_HEADER, _LIVE_HEADER = "Octopacs-Proxy-Secret", "Octopacs-Live"
_NUMBER = re.compile(r"[0-9]{1,9}")
_BEARER = HTTPBearer(auto_error=False, description="A token from `octopacs token issue`.")


@dataclass(frozen=True)
class User:
    """The authenticated person or program behind one request."""

    site: ConsoleState
    actor: Actor
    rights: Rights
    csrf: str | None  # None with a bearer token, which a browser never sends automatically
    is_live: bool = False  # the request is a page's automatic refresh

    @cached_property
    def database(self) -> Database:
        """The database, set to record audit trail events under this user's name."""
        return acting_as(self.site.database, self.actor)

    @property
    def is_administrator(self) -> bool:
        return self.rights == Rights.ADMINISTRATOR

    @property
    def may_review(self) -> bool:
        return self.rights in (Rights.REVIEWER, Rights.ADMINISTRATOR)

    def record_view(self, what: str, scans: Iterable[int], *, in_parts: bool = False) -> None:
        """Record in the audit trail that the user views these scans. Call it before showing them.

        An automatic refresh, or a view that loads `in_parts`, is recorded only for scans that the
        user has had no such view of in the last ten minutes.
        """
        keys = {(self.actor, what, scan): scan for scan in scans}
        if not (in_parts or self.is_live):
            self._record_views(what, keys)
        elif any(key not in self.site.views for key in keys):
            with self.site.views_lock:  # a page asks for several pictures at once
                if new := {key: scan for key, scan in keys.items() if key not in self.site.views}:
                    self._record_views(what, new)

    def _record_views(self, what: str, keys: dict[tuple[Actor, str, int], int]) -> None:
        with self.database.begin() as session:
            record_event(session, Action.VIEW, keys.values(), of=what)
        self.site.views.add(keys)


def is_through_proxy(request: Request) -> bool:
    """Return whether the request carries the proxy's shared secret.

    Checking the IP address is not enough: any user on the proxy's machine could pose as the proxy.
    """
    secret, given = get_state(request).proxy_secret, request.headers.get(_SECRET_HEADER, "")
    return bool(secret and hmac.compare_digest(given.encode("latin-1"), secret.encode()))


def enforce_proxy(request: Request, site: StateDep) -> None:
    """Refuse a direct request with 403 if the console may only be reached through its proxy."""
    if site.settings.console.only_through_proxy and not is_through_proxy(request):
        raise HTTPException(403, "Direct access is refused. Open the console through its proxy.")


def client_ip(request: Request) -> str:
    """Return the client's IP address. X-Forwarded-For is trusted only from the proxy."""
    if is_through_proxy(request):
        with suppress(ValueError):
            forwarded = request.headers.get("X-Forwarded-For", "").rpartition(",")[2]
            return str(ip_address(forwarded.strip().partition("%")[0]))
    return plain_address(request.client.host) if request.client else ""


def record_failure(request: Request, via: Via, name: str = "") -> None:
    """Record a failed login in the audit trail: for each name, at most once in ten seconds."""
    site = get_state(request)
    if name not in site.failures:
        site.failures.add([name])
        with site.database.begin() as session:
            record_event(session, Action.LOGIN_FAILED, by=Actor(name, via, client_ip(request)))


def _record_denial(request: Request, user: User) -> None:
    """Record a denied request's method, route and scan: each route at most once in ten seconds.

    The route is its pattern, such as /scans/{scan}, since a caller can put any text in a path.
    """
    pattern = request.scope["route"].path
    prefix = request.scope["path"].rsplit("/", pattern.count("/"))[0]  # that of its router
    key = user.actor.name, request.method, (route := prefix + pattern)
    if key not in user.site.failures:
        user.site.failures.add([key])
        number = request.path_params.get("scan", "")
        named = select(Scan.id).filter_by(id=int(number) if _NUMBER.fullmatch(number) else 0)
        with user.database.begin() as session:
            scans = session.scalars(named).all()
            record_event(session, Action.DENIAL, scans, method=request.method, route=route)


def authenticate(
    request: Request,
    site: StateDep,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> User:
    """Return the request's user, or answer 401. The proxy's header wins over a token."""
    enforce_proxy(request, site)
    token = bearer.credentials if bearer else None
    user = _by_proxy(request, site) or _by_token(request, site, token)
    if user is None:
        raise HTTPException(401, "Sign in, or send a valid token.", {"WWW-Authenticate": "Bearer"})
    request.state.user = user
    return user


Reader = Annotated[User, Depends(authenticate)]


def require_admin(request: Request, user: Reader) -> User:
    return _require(request, user, Rights.ADMINISTRATOR, is_met=user.is_administrator)


def require_reviewer(request: Request, user: Reader) -> User:
    return _require(request, user, Rights.REVIEWER, is_met=user.may_review)


Administrator = Annotated[User, Depends(require_admin)]
Reviewer = Annotated[User, Depends(require_reviewer)]


def _require(request: Request, user: User, role: Rights, *, is_met: bool) -> User:
    """Return the user if they have the role's rights, or else record a denial and answer 403."""
    if not is_met:
        _record_denial(request, user)
        raise HTTPException(403, f"This request needs the {role} role.")
    return user


def _by_proxy(request: Request, site: ConsoleState) -> User | None:
    proxy = site.settings.console.proxy
    if not (proxy and site.proxy_secret and is_through_proxy(request)):
        return None
    if not (name := _single_header(request, proxy.user_header)):
        return None
    if not is_valid_name(name):
        raise HTTPException(403, "The proxy sent an invalid user name. Check its user header.")
    groups = _single_header(request, proxy.groups_header).split(",")
    if (rights := rights_by_proxy(proxy, name, groups)) is None:
        record_failure(request, Via.PROXY, name)
        raise HTTPException(403, f"{name} has no role here. Ask an administrator for access.")
    actor = Actor(name, Via.PROXY, client_ip(request))
    if actor not in site.proxy_logins:  # the proxy owns the session, so a first request is a login
        with site.database.begin() as session:
            record_event(session, Action.LOGIN, by=actor, role=rights)
    site.proxy_logins.add([actor])
    csrf = _csrf_token(site.proxy_secret, name)
    return User(site, actor, rights, csrf, _LIVE_HEADER in request.headers)


def _by_token(request: Request, site: ConsoleState, bearer: str | None) -> User | None:
    """Authenticate by bearer token, or else by the cookie of a session started with a token."""
    cookie, is_live = request.cookies.get(SESSION_COOKIE), _LIVE_HEADER in request.headers
    if not (bearer or cookie):
        return None
    with site.database.begin() as session:
        if bearer:
            token, csrf = tokens.find(session, bearer), None
        else:
            token = logins.resume(
                session, cookie or "", site.settings.console, is_active=not is_live
            )
            csrf = _csrf_token(cookie or "", "")
    if token is None:
        if bearer:
            record_failure(request, Via.TOKEN)
        return None
    actor = Actor(token.holder, Via.TOKEN, client_ip(request))
    return User(site, actor, Rights(token.role), csrf, is_live)


def _single_header(request: Request, name: str) -> str:
    """Read a header that the proxy sets. Refuse a duplicate: one copy came from the client."""
    if len(values := request.headers.getlist(name)) > 1:
        raise HTTPException(403, f"The proxy must replace the header {name}, not add to it.")
    return "".join(values).encode("latin-1").decode(errors="backslashreplace").strip()


def _csrf_token(secret: str, name: str) -> str:
    return hmac.digest(secret.encode(), f"csrf {name}".encode(), "sha256").hex()
