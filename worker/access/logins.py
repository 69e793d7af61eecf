"""Browser sessions of the console, each opened with a token and identified by a cookie."""

import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from worker.access.tokens import hash_secret, is_valid
from worker.db.engine import now
from worker.db.tables import Login, Token
from worker.settings.console import ConsoleSettings

_TOUCH_INTERVAL = timedelta(seconds=20)  # spares a write for each B-scan that is viewed


def start(session: Session, token: Token, limits: ConsoleSettings) -> str:
    """Start a browser session and return its cookie. Expired sessions are deleted first."""
    session.execute(delete(Login).where(~_is_live(session, limits)))
    cookie, moment = secrets.token_urlsafe(32), now(session)
    session.add(
        Login(token_id=token.id, sha256=hash_secret(cookie), started_at=moment, used_at=moment)
    )
    return cookie


def resume(
    session: Session, cookie: str, limits: ConsoleSettings, *, is_active: bool
) -> Token | None:
    """Return the token behind a session cookie, or None if the session or the token has ended.

    Only an `is_active` request resets the idle timer: an automatic page refresh must not.
    """
    query = select(Login, Token).join(Token).where(Login.sha256 == hash_secret(cookie))
    row = session.execute(query.where(_is_live(session, limits), is_valid(session))).first()
    if not row:
        return None
    (login, token), interval = row, min(_TOUCH_INTERVAL, limits.idle / 10)
    if is_active and (moment := now(session)) - login.used_at > interval:
        login.used_at = moment
    return token


def end(session: Session, cookie: str) -> None:
    """Sign out: delete the session that has this cookie."""
    session.execute(delete(Login).filter_by(sha256=hash_secret(cookie)))


def _is_live(session: Session, limits: ConsoleSettings) -> ColumnElement[bool]:
    moment = now(session)
    # A use in the future is from before the clock stepped back, and so of unknown age.
    return Login.used_at.between(moment - limits.idle, moment + _TOUCH_INTERVAL) & (
        Login.started_at > moment - limits.longest_session
    )
