"""Browsers' sessions."""

import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from worker.access.tokens import hashed, is_valid
from worker.db.engine import now
from worker.db.tables import Login, Token
from worker.settings.console import ConsoleSettings

_GRAIN = timedelta(seconds=20)  # so that scrolling through B-scans is not a write for each


def start(session: Session, token: Token, limits: ConsoleSettings) -> str:
    """Return the cookie."""
    session.execute(delete(Login).where(~_is_fresh(session, limits)))
    cookie, moment = secrets.token_urlsafe(32), now(session)
    session.add(Login(token_id=token.id, sha256=hashed(cookie), started_at=moment, used_at=moment))
    return cookie


def resume(
    session: Session, cookie: str, limits: ConsoleSettings, *, is_active: bool
) -> Token | None:
    """A page that refreshes itself is no sign that anybody is there."""
    query = select(Login, Token).join(Token).where(Login.sha256 == hashed(cookie))
    if not (
        found := session.execute(query.where(_is_fresh(session, limits), is_valid(session))).first()
    ):
        return None
    login, token = found
    if is_active and (moment := now(session)) - login.used_at > min(_GRAIN, limits.idle / 10):
        login.used_at = moment
    return token


def end(session: Session, cookie: str) -> None:
    session.execute(delete(Login).filter_by(sha256=hashed(cookie)))


def _is_fresh(session: Session, limits: ConsoleSettings) -> ColumnElement[bool]:
    moment = now(session)
    return (Login.used_at > moment - limits.idle) & (
        Login.started_at > moment - limits.longest_session
    )
