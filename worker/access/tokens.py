"""Tokens, which the command line issues. They are too long to guess, so a plain hash will do."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.access.rights import LONGEST_NAME, is_a_name
from worker.core.enums import Rights
from worker.db.engine import now
from worker.db.tables import Token
from worker.trail.actions import Action
from worker.trail.writing import record_event


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(session: Session, holder: str, rights: Rights, valid: timedelta) -> tuple[Token, str]:
    if not is_a_name(holder := holder.strip()):
        raise UserError(f"A name is 1 to {LONGEST_NAME} characters that can be printed.")
    secret, moment = f"octopacs_{secrets.token_hex(24)}", now(session)
    token = Token(
        holder=holder,
        role=rights,
        sha256=hashed(secret),
        issued_at=moment,
        expires_at=moment + valid,
    )
    session.add(token)
    session.flush()
    record_event(session, Action.TOKEN, issued=token.id, holder=holder, role=rights)
    return token, secret


def revoke(session: Session, holder: str | None, number: int | None) -> list[Token]:
    """Their sessions end with them. SQL knows the case of ASCII letters alone."""
    valid, name = session.scalars(select(Token).where(is_valid(session))), (holder or "").strip()
    tokens = [e for e in valid if e.id == number or e.holder.casefold() == name.casefold()]
    for each in tokens:
        each.revoked_at = now(session)
        record_event(session, Action.TOKEN, revoked=each.id, holder=each.holder)
    return tokens


def find(session: Session, secret: str) -> Token | None:
    return session.scalar(
        select(Token).filter_by(sha256=hashed(secret.strip())).where(is_valid(session))
    )


def is_valid(session: Session) -> ColumnElement[bool]:
    return Token.revoked_at.is_(None) & (Token.expires_at > now(session))
