"""Protect the console against cross-site request forgery (CSRF)."""

import hmac

from fastapi import HTTPException, Request

from worker.console.auth import Reader

_REFUSED = "The request did not come from a current console page. Reload the page and try again."


def check_origin(request: Request) -> None:
    """Refuse a cross-origin request with 403.

    SameSite is not enough: browsers also send the cookie from other ports of the same host.
    """
    source, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if source is not None:
        is_same_origin = source in ("same-origin", "none")
    else:
        is_same_origin = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    if not is_same_origin:
        raise HTTPException(403, _REFUSED)


async def check_csrf(request: Request, user: Reader) -> None:
    """Refuse a browser's request with 403 unless it is same-origin and has the CSRF token."""
    if user.csrf is None:
        return
    check_origin(request)
    token = request.headers.get("X-CSRF-Token") or (await request.form()).get("csrf")
    if not hmac.compare_digest(str(token).encode(), user.csrf.encode()):
        raise HTTPException(403, _REFUSED)
