"""The site's random secret keys. They are in the database, so that a backup includes them."""

import secrets

from sqlalchemy import select

from worker.db.engine import Database, LockKind, acquire_lock
from worker.db.tables import SiteKey


def site_key(database: Database, purpose: str) -> bytes:
    """Return the site's key for this purpose, and generate it on first use."""
    with database.begin() as session:
        acquire_lock(session, LockKind.KEYS)
        if (key := session.scalar(select(SiteKey.value).filter_by(purpose=purpose))) is None:
            session.add(SiteKey(purpose=purpose, value=(key := secrets.token_hex(32))))
    return bytes.fromhex(key)
