"""What every route of one console shares."""

import time
from base64 import urlsafe_b64encode
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from functools import cached_property
from threading import Lock
from typing import Annotated

from cryptography.fernet import Fernet
from fastapi import Depends, Request

from worker.db.engine import Database
from worker.db.keys import site_key
from worker.health.overview import Overviews
from worker.settings.model import Settings

_MOST = 50_000


class Recent:
    def __init__(self, for_s: float) -> None:
        self._for_s, self._lock, self._added = for_s, Lock(), OrderedDict[Hashable, float]()

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return key in self._added and time.monotonic() - self._added[key] < self._for_s

    def add(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                self._added[key] = time.monotonic()
                self._added.move_to_end(key)
            while len(self._added) > _MOST:
                self._added.popitem(last=False)


class ConsoleState:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings, self.database = settings, database
        self.proxy_secret = settings.console.proxy.secret() if settings.console.proxy else None
        self.overviews = Overviews(settings, database)
        self.views = Recent(600)
        self.proxy_logins = Recent(settings.console.idle.total_seconds())
        self.failures = Recent(10)

    @cached_property
    def seal(self) -> Fernet:
        """For a search in an address, which browsers and proxies keep."""
        return Fernet(urlsafe_b64encode(site_key(self.database, "searches")))


def site_of(request: Request) -> ConsoleState:
    site: ConsoleState = request.app.state.site
    return site


Here = Annotated[ConsoleState, Depends(site_of)]
