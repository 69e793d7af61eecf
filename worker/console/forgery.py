"""Refuse a change that another site has made a browser ask for."""

import hmac

from fastapi import HTTPException, Request

from worker.console.visitors import Reader

_FORGED = "That request did not come from this console's own page: load it again."


def check_origin(request: Request) -> None:
    """Another port of this host gets our cookie sent too, whatever SameSite says."""
    source, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if source is not None:
        is_ours = source in ("same-origin", "none")
    else:
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("Host")
    if not is_ours:
        raise HTTPException(403, _FORGED)


async def check_csrf(request: Request, visitor: Reader) -> None:
    if visitor.csrf is None:
        return
    check_origin(request)
    given = request.headers.get("X-CSRF-Token") or (await request.form()).get("csrf")
    if not hmac.compare_digest(str(given).encode(), visitor.csrf.encode()):
        raise HTTPException(403, _FORGED)
