"""Settings of the web console, and of the reverse proxy that may authenticate its users."""

import ssl
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, model_validator

from ai.core.errors import UserError
from dicom_io.network.tls import Credentials
from worker.settings.values import Host, OneOrMore, Port, Section, is_loopback, read_secret

Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]
Principals = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], OneOrMore]
_MIN_SECRET = 32  # characters


class ProxySettings(Section, frozen=True):
    """`[console.proxy]`: the headers that name a user, and who gets which rights."""

    secret_file: Path
    user_header: Header = "Remote-User"
    groups_header: Header = "Remote-Groups"
    readers: Principals = ()
    reviewers: Principals = ()
    administrators: Principals = ()

    @model_validator(mode="after")
    def _has_users(self) -> Self:
        if not (self.readers or self.reviewers or self.administrators):
            raise ValueError(
                'list readers, reviewers or administrators, as in ["alice", "@eye-clinic"]'
            )
        return self

    def secret(self) -> str:
        """Read the secret that the proxy must send with each request."""
        if len(secret := read_secret(self.secret_file)) < _MIN_SECRET:
            raise UserError(f"{self.secret_file} needs {_MIN_SECRET} or more random characters.")
        return secret


class ConsoleSettings(Section, frozen=True):
    """`[console]`: where the web console listens, its HTTPS files and its session limits."""

    enabled: bool = True
    host: Host = "127.0.0.1"
    port: Port = 8112
    certificate: Path | None = None
    key: Path | None = None
    idle_minutes: PositiveFloat = Field(30, le=1440)
    session_hours: PositiveFloat = Field(12, le=720)
    proxy: ProxySettings | None = None

    @model_validator(mode="after")
    def _is_protected(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("key is set, so certificate must be set too")
        if self.only_through_proxy and not self.proxy:
            raise ValueError("a host other than loopback needs a certificate, or [console.proxy]")
        return self

    @property
    def only_through_proxy(self) -> bool:
        """Whether requests must come through the proxy. Off loopback and without a certificate,
        direct ones would carry patient data unencrypted.
        """
        return not (is_loopback(self.host) or self.certificate)

    @property
    def idle(self) -> timedelta:
        return timedelta(minutes=self.idle_minutes)

    @property
    def longest_session(self) -> timedelta:
        return timedelta(hours=self.session_hours)

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.certificate else 'http'}://{host}:{self.port}/"

    def check(self) -> None:
        """Raise `UserError` if the certificate, the key or the proxy's secret cannot be used."""
        self.tls()
        if self.proxy:
            self.proxy.secret()

    def tls(self) -> ssl.SSLContext | None:
        """Build the server context for HTTPS. None without a certificate."""
        if not self.certificate:
            return None
        context = Credentials(self.certificate, self.key).as_server()
        context.verify_mode = ssl.CERT_NONE  # a browser has no certificate: its user signs in
        return context
