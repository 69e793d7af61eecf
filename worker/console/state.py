"""The state that all of the console's routes share."""

import time
from base64 import urlsafe_b64encode
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from functools import cached_property
from threading import Lock
from typing import Annotated

from cryptography.fernet import Fernet
from fastapi import Depends, Request

from worker.db.engine import QUICK_ANSWER_S, Database, connect
from worker.db.keys import site_key
from worker.health.overview import OverviewBuilder
from worker.settings.model import Settings

_MAX_KEYS = 50_000


class ExpiringSet:
    """A thread-safe set whose keys expire after `ttl_s` seconds. When full, it drops the oldest."""

    def __init__(self, ttl_s: float) -> None:
        self._ttl_s, self._lock, self._added = ttl_s, Lock(), OrderedDict[Hashable, float]()

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._added and time.monotonic() - self._added[key] < self._ttl_s

    def add(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                self._added[key] = time.monotonic()
                self._added.move_to_end(key)
            while len(self._added) > _MAX_KEYS:
                self._added.popitem(last=False)


class ConsoleState:
    """The settings, the database, and caches that keep repeated events out of the audit trail."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.proxy_secret = settings.console.proxy.secret() if settings.console.proxy else None
        self.overviews = OverviewBuilder(settings, database)
        self.views, self.views_lock = ExpiringSet(600), Lock()
        self.proxy_logins = ExpiringSet(settings.console.idle.total_seconds())
        self.failures = ExpiringSet(10)

    @cached_property
    def impatient_database(self) -> Database:
        """The database, for a health check that must answer even if the database does not."""
        return connect(self.settings.database, QUICK_ANSWER_S)

    @cached_property
    def search_cipher(self) -> Fernet:
        """The cipher for search text in URLs, which browsers and proxies would otherwise log."""
        return Fernet(urlsafe_b64encode(site_key(self.database, "searches")))


def get_state(request: Request) -> ConsoleState:
    site: ConsoleState = request.app.state.site
    return site


StateDep = Annotated[ConsoleState, Depends(get_state)]
