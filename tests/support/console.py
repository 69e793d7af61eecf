"""The console on a port of its own, in the test's process."""

import re
from contextlib import contextmanager
from datetime import timedelta

import httpx

from tests.support.peers import free_port
from worker.access import tokens
from worker.console.serving import serve_console
from worker.settings.model import Settings


class Console:
    def __init__(self, settings, database):
        self.settings, self.database, self.url = settings, database, settings.console.url

    def token(self, name="alice", role="administrator", days=1):
        with self.database.begin() as session:
            return tokens.issue(session, name, role, timedelta(days=days))[1]

    def anonymous(self, **options):
        return httpx.Client(base_url=self.url, trust_env=False, timeout=120, **options)

    def api_client(self, *holder):
        return self.anonymous(headers={"Authorization": f"Bearer {self.token(*holder)}"})

    def browser(self, *holder):
        """Return a client that is signed in by cookie, and its CSRF token."""
        client = self.anonymous()
        assert client.post("/login", data={"token": self.token(*holder)}).status_code == 303
        return client, re.search(r'name="csrf" value="(\w+)"', client.get("/").text)[1]


@contextmanager
def console(settings, database, **own):
    settings = Settings(**dict(settings) | {"console": {"port": free_port(), **own}})
    with serve_console(settings, database):
        yield Console(settings, database)
