"""Access tokens, issued by the command line. They are too long to guess, so SHA-256 will do."""

import hashlib
import secrets
from datetime import timedelta

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from ai.core.errors import UserError
from worker.access.rights import MAX_NAME_LENGTH, is_valid_name
from worker.core.enums import Rights
from worker.db.engine import now
from worker.db.tables import Token
from worker.trail.actions import Action
from worker.trail.writing import record_event


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def issue(session: Session, holder: str, rights: Rights, ttl: timedelta) -> tuple[Token, str]:
    """Create a token and return its row and its secret, which cannot be recovered later."""
    if not is_valid_name(holder := holder.strip()):
        raise UserError(f"Give the token a name of 1 to {MAX_NAME_LENGTH} printable characters.")
    secret, moment = f"octopacs_{secrets.token_hex(24)}", now(session)
    token = Token(
        holder=holder,
        role=rights,
        sha256=hash_secret(secret),
        issued_at=moment,
        expires_at=moment + ttl,
    )
    session.add(token)
    session.flush()
    record_event(session, Action.TOKEN, issued=token.id, holder=holder, role=rights)
    return token, secret


def revoke(session: Session, holder: str | None, number: int | None) -> list[Token]:
    """Revoke and return the valid tokens with this holder or number. Their sessions end too."""
    valid, name = session.scalars(select(Token).where(is_valid(session))), (holder or "").strip()
    # Compared in Python, since SQLite folds the case of ASCII letters only.
    tokens = [e for e in valid if e.id == number or e.holder.casefold() == name.casefold()]
    for each in tokens:
        each.revoked_at = now(session)
        record_event(session, Action.TOKEN, revoked=each.id, holder=each.holder)
    return tokens


def find(session: Session, secret: str) -> Token | None:
    """Return the valid token that has this secret, if any."""
    return session.scalar(
        select(Token).filter_by(sha256=hash_secret(secret.strip())).where(is_valid(session))
    )


def is_valid(session: Session) -> ColumnElement[bool]:
    """SQL condition: the token is neither revoked nor expired."""
    return Token.revoked_at.is_(None) & (Token.expires_at > now(session))
