"""Tables for the site's secret keys, and for the console's tokens and sessions."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from worker.core.enums import Rights
from worker.db.tables.base import Table


class SiteKey(Table):
    __tablename__ = "site_keys"

    purpose: Mapped[str] = mapped_column(unique=True)
    value: Mapped[str]


class Token(Table):
    """An access token for the console and the API. Only its hash is stored."""

    __tablename__ = "tokens"

    holder: Mapped[str]
    role: Mapped[Rights]
    sha256: Mapped[str] = mapped_column(unique=True)
    issued_at: Mapped[datetime]
    expires_at: Mapped[datetime]
    revoked_at: Mapped[datetime | None]


class Login(Table):
    """A browser's console session, opened with a token. Only the cookie's hash is stored."""

    __tablename__ = "logins"

    token_id: Mapped[int] = mapped_column(ForeignKey("tokens.id"))
    sha256: Mapped[str] = mapped_column(unique=True)
    started_at: Mapped[datetime]
    used_at: Mapped[datetime]
