"""Check that the TLS certificates load, and are valid for at least 30 more days."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from ai.core.errors import UserError
from worker.settings.model import Settings

if TYPE_CHECKING:
    from cryptography import x509

_MARGIN = timedelta(days=30)


def check_certificates(settings: Settings) -> str:
    """Describe the listener's and the console's certificates. Raises UserError on any fault."""
    tls, moment = settings.tls, datetime.now(UTC)
    tls.credentials().as_server()
    settings.console.tls()
    if tls.trusted:  # only the last expiry counts, as a bundle may hold unused old certificates
        trusted = _read(tls.trusted)
        if max(each.not_valid_after_utc for each in trusted) < moment + _MARGIN:
            raise UserError(f"No certificate in {tls.trusted} lasts 30 more days: add new ones.")
    own = {"listener": tls.certificate, "console": settings.console.certificate}
    notes = [_check_chain(role, path, moment) for role, path in own.items() if path]
    return " ".join(notes) or "No listener or console certificate is configured."


def _check_chain(role: str, path: Path, moment: datetime) -> str:
    chain = _read(path)
    if (start := max(each.not_valid_before_utc for each in chain)) > moment:
        raise UserError(f"{path} is valid only from {start:%F %R} UTC: check the clock.")
    if (end := min(each.not_valid_after_utc for each in chain)) < moment + _MARGIN:
        raise UserError(f"{path} expires on {end:%F}: renew it, and restart the {role}.")
    return f"The {role} certificate is for {chain[0].subject.rfc4514_string()}, until {end:%F}."


def _read(path: Path) -> list[x509.Certificate]:
    from cryptography import x509

    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} holds a certificate that cannot be read as PEM.") from None
