"""Run the console's HTTP server."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

import uvicorn
from sqlalchemy.orm import configure_mappers

from dicom_io.network.tcp_acceptor import listen
from worker.console.app import SECURITY_HEADERS, make_app
from worker.console.caching import with_cache_control
from worker.console.templating import compile_templates
from worker.db.engine import Database
from worker.settings.model import Settings


@contextmanager
def serve_console(settings: Settings, database: Database) -> Iterator[None]:
    """Serve the console with uvicorn in a background thread until the context exits."""
    console, tls = settings.console, settings.console.tls()
    compile_templates()
    configure_mappers()
    config = uvicorn.Config(
        with_cache_control(make_app(settings, database)),
        headers=list(SECURITY_HEADERS.items()),
        ssl_context_factory=(lambda *_: tls) if tls else None,
        log_config=None,
        access_log=False,  # a URL can hold a patient ID
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)
    with listen(console.host, console.port, "console") as sock:
        # asyncio sets no TCP_NODELAY on a socket passed to it, so each response would wait 40 ms.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = Thread(target=server.run, args=([sock],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join(10)
