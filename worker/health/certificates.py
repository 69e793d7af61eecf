"""Whether the certificates load, and for how long they are good."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from ai.core.errors import UserError
from worker.settings.model import Settings

_NOTICE = timedelta(days=30)


def check_certificates(settings: Settings) -> str:
    tls, moment = settings.tls, datetime.now(UTC)
    tls.credentials().as_server()
    settings.console.tls()
    if tls.trusted:  # a bundle may hold some that nobody uses any more
        trusted = _read(tls.trusted)
        if max(each.not_valid_after_utc for each in trusted) < moment + _NOTICE:
            raise UserError(f"All in {tls.trusted} end within 30 days, or have: add the new ones.")
    own = {"listener": tls.certificate, "console": settings.console.certificate}
    said = [_check_own(role, path, moment) for role, path in own.items() if path]
    return " ".join(said) or "We have none of our own."


def _check_own(role: str, path: Path, moment: datetime) -> str:
    chain = _read(path)
    if (start := max(each.not_valid_before_utc for each in chain)) > moment:
        raise UserError(f"{path} is valid only from {start:%F %R} UTC: check the clock.")
    if (end := min(each.not_valid_after_utc for each in chain)) < moment + _NOTICE:
        raise UserError(f"{path} ends on {end:%F}: renew it, and restart the {role}.")
    return f"The {role}'s is for {chain[0].subject.rfc4514_string()}, until {end:%F}."


def _read(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} holds a certificate that cannot be read.") from None
