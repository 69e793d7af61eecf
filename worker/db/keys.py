"""The site's own random keys. They are in the database, so that a backup keeps them."""

import secrets

from sqlalchemy import select

from worker.db.engine import Database, Turn, wait_for
from worker.db.tables import SiteKey


def site_key(database: Database, purpose: str) -> bytes:
    """Made on first use."""
    with database.begin() as session:
        wait_for(session, Turn.KEYS)
        if (key := session.scalar(select(SiteKey.value).filter_by(purpose=purpose))) is None:
            session.add(SiteKey(purpose=purpose, value=(key := secrets.token_hex(32))))
    return bytes.fromhex(key)
