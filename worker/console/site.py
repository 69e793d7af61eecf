"""What every route of one console shares."""

from base64 import urlsafe_b64encode
from functools import cached_property
from typing import Annotated

from cryptography.fernet import Fernet
from fastapi import Depends, Request

from worker.console.recent import Recent
from worker.db.engine import Database
from worker.db.keys import site_key
from worker.health.overview import Overviews
from worker.settings import Settings


class Site:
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


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


Here = Annotated[Site, Depends(site_of)]
