"""Build the connection to Redis from the settings. Each call rereads its password."""

from worker.settings.model import Settings


def redis_peer(settings: Settings) -> tuple[str, dict[str, object]] | None:
    """Return Redis's URL and Celery's transport options for it. None with the embedded broker."""
    if not (url := settings.broker):
        return None
    if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:  # or kombu verifies nothing
        url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    return url, {
        "socket_timeout": 2,
        "socket_connect_timeout": 2,
        "max_retries": 0,
        # With emulation, one acknowledgement that times out blocks the worker for ever.
        "ack_emulation": False,
    }
