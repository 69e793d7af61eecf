"""The rows of `token list`."""

from sqlalchemy import select

from worker.access.tokens import is_valid
from worker.audit.records import Record, Time
from worker.db.engine import Database
from worker.db.tables import Token


class TokenRow(Record, frozen=True):
    """One token that was issued, without its secret."""

    number: int
    name: str
    role: str
    valid: bool
    issued_at: Time
    expires_at: Time
    revoked_at: Time | None


def list_tokens(database: Database) -> list[TokenRow]:
    """Return every token, oldest first, including expired and revoked ones."""
    with database.begin() as session:
        found = session.execute(select(Token, is_valid(session)).order_by(Token.id)).all()
    return [TokenRow(number=t.id, name=t.holder, valid=valid, **vars(t)) for t, valid in found]
