"""Let browsers keep the console's scripts and styles, and nothing else."""

import hashlib
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STATIC_DIR = Path(__file__).with_name("static")
_FILES = sorted(each for each in STATIC_DIR.rglob("*") if each.is_file())
# The URL holds a hash of every file, so a browser never runs a script from before an upgrade.
STATIC_URL = f"/static/{hashlib.sha256(b''.join(map(Path.read_bytes, _FILES))).hexdigest()[:12]}"


def with_cache_control(app: ASGIApp) -> ASGIApp:
    """Wrap an app so that its static files may be kept for a year, and no other response at all."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith(f"{STATIC_URL}/")

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                may_keep = is_static and message["status"] in (200, 304)
                policy = "max-age=31536000, immutable" if may_keep else "no-store"
                MutableHeaders(scope=message)["Cache-Control"] = policy
            await send(message)

        await app(scope, receive, send_marked)

    return wrapped
